import numpy as np
import pandas as pd
import pytest

from cellkin import dilution
from cellkin.cytometry.automatic.residual_debris import LeastDividedTube, ResidualDebris
from cellkin.dilution.debris import subtract_debris
from tests.reference.fcs import write_fcs
from tests.reference.raw_tubes import simulate_label, simulate_raw_tube

PROPORTIONS = [0.1, 0.1, 0.2, 0.3, 0.3]


@pytest.mark.parametrize(
    ("distribution", "parameters"), [("lognormal", (-1, 0.55)), ("exponential", (0.3,)), ("gamma", (3, 0.15))]
)
def test_residual_debris_predicts_count_and_label_above_threshold(distribution, parameters):
    sizes = getattr(np.random.default_rng(0), distribution)(*parameters, 200_000)
    scores = np.log(sizes)
    residual = ResidualDebris.from_scores(
        scores, 100 * sizes, valley=0, control=LeastDividedTube(scores[:20_000], 100 * sizes[:20_000], 1000)
    )
    low, high = residual.sideband
    labels = residual.predict_labels(100 * sizes[(scores >= low) & (scores < high)])
    assert len(labels) == pytest.approx(np.sum(scores >= 0), rel=0.3)
    assert np.median(labels) == pytest.approx(100 * np.median(sizes[scores >= 0]), rel=0.15)


def test_subtract_debris_removes_matching_events_only():
    debris = np.linspace(10, 100, 50)
    cells = np.linspace(1000, 2000, 500)
    assert list(subtract_debris(np.append(debris, cells), debris - 0.1)) == list(cells)
    assert list(subtract_debris(cells, debris)) == list(cells)


@pytest.mark.parametrize(
    "options",
    [{"debris": 0.7, "dead": 0.05, "doublets": 0.02}, {"debris_size": 20_000, "debris_sd": 0.5}],
    ids=str,
)
@pytest.mark.parametrize("dropped_channel", [None, "SSC-A"])
def test_fit_sheet_with_debris_as_large_as_cells_recovers_fold_change(tmp_path, options, dropped_channel):
    rng = np.random.default_rng(0)
    labels, generations = simulate_label(rng, PROPORTIONS, 12_000)
    labels_by_role = {
        "sample": labels,
        "control": simulate_label(rng, [1], 12_000)[0],
        "unlabelled": rng.normal(60, 30, 12_000),
    }
    files = []
    for role, values in labels_by_role.items():
        channels, _ = simulate_raw_tube(rng, values, **options)
        channels.pop(dropped_channel, None)
        files.append(write_fcs(tmp_path / f"{role}.fcs", channels))
    result = dilution.fit_sheet(pd.DataFrame({"file": files, "role": list(labels_by_role)}), "FITC-A")
    assert result.replicates["debris"].item() > 0.01
    assert result.replicates["fold_change"].item() == pytest.approx(1 / np.mean(0.5**generations), rel=0.02)
