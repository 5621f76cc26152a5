import pandas as pd
import pytest

from cellkin.cytometry.logicle import LogicleTransform


def test_logicle_transform_matches_reference_values(public_data):
    table = pd.read_csv(public_data / "fcs" / "logicle_values.csv")
    transform = LogicleTransform(top=1000, linear_decades=1, decades=4)
    assert transform.apply(table["x"].to_numpy()) == pytest.approx(table["logicle"], abs=1e-6)
