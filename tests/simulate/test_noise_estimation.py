import numpy as np
import pandas as pd
import pytest

import cellkin as ck
from cellkin.simulate import NoiseLevels, SmFish, colonies, measure_noise

CELL_TABLE = pd.DataFrame({"colony": list("aabbc"), "cas9": [1, 3, 7, 11, 4]})


def test_measure_noise_recovers_simulated_levels():
    readout = SmFish(mean=[8, 30], shape=[1.5, 6], between=[0.4, 0])
    counts = colonies(4000, barcodes=2, levels=NoiseLevels(readout=readout)).recording
    rng = np.random.default_rng(0)
    grna_levels = 700 * rng.gamma(25, 1 / 25, 4000).repeat(8) * rng.gamma(4, 1 / 4, 32_000)
    grna_levels[::11] = np.nan
    levels = measure_noise(counts.with_metadata(pd.DataFrame({"YFP": grna_levels})), grna="yfp")
    assert levels.grna.within == pytest.approx(0.5, abs=0.012)
    assert levels.grna.between == pytest.approx(0.2, abs=0.012)
    assert levels.cas9 == NoiseLevels().cas9
    assert levels.readout.mean == pytest.approx(readout.mean, rel=0.02)
    assert levels.readout.shape == pytest.approx(readout.shape, rel=0.05)
    assert levels.readout.between == pytest.approx(readout.between, abs=0.04)


def test_measure_noise_on_small_table_gives_known_variance_components():
    estimate = measure_noise(cells=CELL_TABLE, cas9="cas9").measured.iloc[0]
    assert estimate["mean"] == 5
    assert estimate["variance_within"] == 5
    assert estimate["variance_between"] == pytest.approx(13 - 5 * 2 / 3)


def test_measure_noise_on_long_table_counts_each_cell_once():
    long_table = pd.concat([CELL_TABLE.assign(cell=range(5))] * 3, ignore_index=True)
    expected = measure_noise(cells=CELL_TABLE, cas9="cas9").measured
    assert measure_noise(cells=long_table, cas9="cas9").measured.equals(expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: measure_noise(), "has no data"),
        (lambda: measure_noise(cells=CELL_TABLE), "cells was given without grna or cas9"),
        (lambda: measure_noise(cells=CELL_TABLE.assign(cas9=-2), cas9="cas9"), r"cas9 is negative \(-2\)"),
        (lambda: measure_noise(colonies(1).recording), "requires at least 2 colonies"),
        (lambda: measure_noise(colonies(2).recording, grna="yfp"), "no column 'yfp'"),
    ],
)
def test_measure_noise_rejects_invalid_input(call, message):
    with pytest.raises(ck.InputError, match=message):
        call()
