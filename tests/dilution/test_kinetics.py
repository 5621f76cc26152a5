import numpy as np
import pandas as pd
import pytest
from scipy import stats

from cellkin import dilution
from cellkin.dilution.kinetics import compute_linearity_p_value, fit_kinetics

DAYS = np.repeat([0, 0.5, 1.5, 2, 2.5, 3, 4, 5, 6], 3).astype(float)
EXPECTED = {"lag_days": 1.1, "doubling_time_days": 0.45, "plateau_divisions": 5, "plateau_start_days": 3.35}


def simulate_divisions(seed):
    means = np.clip((DAYS - EXPECTED["lag_days"]) / EXPECTED["doubling_time_days"], 0, 5)
    return means + np.random.default_rng(seed).normal(0, 0.15, len(DAYS))


@pytest.mark.slow
def test_fit_kinetics_intervals_have_nominal_coverage():
    fits = [fit_kinetics(DAYS, simulate_divisions(seed), 0.9) for seed in range(150)]
    for name, expected in EXPECTED.items():
        assert 0.82 <= np.mean([fit[name].lower <= expected <= fit[name].upper for fit in fits]) <= 0.96
        assert np.mean([fit[name].estimate for fit in fits]) == pytest.approx(expected, rel=0.02)


def test_linearity_p_value_is_uniform_for_line_and_small_for_plateau():
    rng = np.random.default_rng(0)
    p_values = [compute_linearity_p_value(DAYS, rng.normal(DAYS, 0.2)) for _ in range(300)]
    assert stats.kstest(p_values, "uniform").pvalue > 0.01
    assert compute_linearity_p_value(DAYS, simulate_divisions(0)) < 1e-6
    assert compute_linearity_p_value(DAYS[::3], simulate_divisions(0)[::3]) < 0.01


def test_linear_time_course_has_doubling_time_without_lag():
    result = dilution.from_table(
        pd.DataFrame({"time": [2, 4, 6, 8], "divisions": [1, 2, 3, 4], "proportion": 1})
    )
    assert result.kinetics.set_index("statistic")["estimate"].to_dict() == pytest.approx(
        {"doubling_time_days": 2}
    )
    assert result.cohorts is None


def test_cohorts_count_founders_and_their_loss():
    table = pd.DataFrame({"time": [0, 2, 2, 4], "divisions": [0, 1, 2, 3], "count": [1000, 1000, 1600, 4000]})
    cohorts = dilution.from_table(table).cohorts
    assert list(cohorts["cohort_number"]) == pytest.approx([1000, 900, 500])
    assert list(cohorts["loss"]) == pytest.approx([0, 0.1, 0.5])


def test_cyton_counts_have_lag_and_plateau(public_data):
    result = dilution.from_table(public_data / "dye" / "cyton_counts.csv", dirichlet=False)
    estimates = result.kinetics.set_index("statistic")["estimate"]
    assert result.rates["linearity_p_value"].item() < 1e-6
    assert 24 * estimates["lag_days"] == pytest.approx(28, abs=4)
    assert 5 < estimates["plateau_divisions"] < 6
    assert result.cohorts["loss_lower"].iloc[-1] > 0
