"""Time and memory of a dilution fit with intervals. The baseline is scikit-learn's default mixture fit."""

import tracemalloc

import numpy as np
import pytest
from sklearn.mixture import GaussianMixture

import cellkin as ck

PROPORTIONS = [0.04, 0.10, 0.20, 0.28, 0.22, 0.11, 0.05]
COMPONENT_COUNT = len(PROPORTIONS) + 1  # includes the dim peak
ARCSINH_COFACTOR = 150


@pytest.mark.parametrize(
    "options", [{}, {"method": "mixture", "peaks": COMPONENT_COUNT}], ids=["ladder", "mixture"]
)
def test_fit_time_on_million_events(compare_timings, options):
    events = ck.dilution.simulate(PROPORTIONS, events=1_000_000, unlabelled_share=0.05)
    transformed = np.arcsinh(events.sample / ARCSINH_COFACTOR)[:, None]
    result = compare_timings(
        lambda: ck.dilution.fit(events.sample, control=events.control, **options),
        lambda: GaussianMixture(COMPONENT_COUNT, random_state=0).fit(transformed),
        target=5,
        rounds=2,
    )
    assert result.summary.loc["fold_change", "estimate"] == pytest.approx(events.fold_change, rel=0.02)


@pytest.mark.parametrize("event_count", [10**6, 10**7])
def test_fit_peak_memory(record_measurement, event_count):
    events = ck.dilution.simulate(PROPORTIONS, events=event_count, unlabelled_share=0.05)
    tracemalloc.start()
    ck.dilution.fit(events.sample, control=events.control)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    record_measurement(f"peak memory {peak_bytes / 1e6:.0f} MB, with a control of the same size")
