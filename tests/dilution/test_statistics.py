import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from cellkin import InputError, dilution
from tests.reference.dilution import compute_statistics

COUNT_TABLE = pd.DataFrame(
    {"Mouse": [*"aaabbb"], "Generation": ["0", "2", "3+"] * 2, "Count": [1, 8, 1, 2, 6, 2]}
)


@given(
    founder_counts=st.lists(st.integers(0, 9), min_size=2, max_size=8).filter(lambda counts: any(counts[1:])),
    dim_count=st.integers(0, 99),
)
def test_statistics_match_enumerated_population(founder_counts, dim_count):
    cell_counts = [count * 2**generation for generation, count in enumerate(founder_counts)]
    estimates = dilution.from_proportions([*cell_counts, dim_count], last_is_dim=True).summary["estimate"]
    assert estimates.drop("fold_change_upper").to_dict() == pytest.approx(compute_statistics(founder_counts))
    assert estimates["fold_change_upper"] == pytest.approx(
        (sum(cell_counts) + dim_count) / sum(founder_counts)
    )


def test_from_proportions_with_replicates_gives_t_interval_of_geometric_mean():
    proportions = [[0.5, 0.5, 0], [0.2, 0.4, 0.4], [0.3, 0.4, 0.3], [0.3, 0.5, 0.2]]
    log_fold_changes = -np.log(np.array(proportions) @ [1, 0.5, 0.25])
    log_mean = log_fold_changes.mean()
    expected = np.exp([log_mean, *stats.t.interval(0.8, 3, log_mean, stats.sem(log_fold_changes))])
    row = dilution.from_proportions(proportions, level=0.8).summary.loc["fold_change"]
    assert list(row[["estimate", "lower", "upper"]]) == pytest.approx(expected)
    assert row["interval"] == "between replicates"


def test_from_proportions_with_single_sample_has_no_intervals():
    assert dilution.from_proportions([0.3, 0.7]).summary["lower"].isna().all()


@pytest.mark.parametrize(
    "proportions", [[], [0, 0], [0.5, -0.2], [np.nan], "abc", [[1, 2], None], np.ones(99)]
)
def test_from_proportions_rejects_invalid_input(proportions):
    with pytest.raises(InputError, match="proportions"):
        dilution.from_proportions(proportions)


def test_from_counts_interval_matches_beta_distribution():
    limits = dilution.from_counts([300, 700]).proportions.loc[0, ["lower", "upper"]]
    assert list(limits) == pytest.approx(stats.beta.interval(0.9, 300, 700), abs=0.002)


def test_with_loss_uses_lower_bound_of_fold_change():
    initial_cells = dilution.bulge_cells(np.linspace(4.25, 12, 14))
    assert round(initial_cells) == 134
    result = dilution.from_proportions([0, 0, 0.8, 0.2], last_is_dim=True)
    estimates = result.with_loss(3, initial_cells=initial_cells).summary["estimate"]
    assert list(estimates[-3:]) == pytest.approx([0.25, 0.25 / 3, initial_cells / 4])


def test_with_loss_above_upper_bound_gives_zero_loss_and_note():
    result = dilution.from_proportions([0, 0, 0.8, 0.2], last_is_dim=True).with_loss(6)
    assert result.summary.loc["lost_per_initial_cell", "estimate"] == 0
    assert "exceeds the upper limit" in result.notes[-1]


def test_from_table_reads_counts_and_its_own_output(tmp_path):
    expected = [0.15, 0, 0.7, 0.15]
    result = dilution.from_table(COUNT_TABLE, dirichlet=False)
    assert list(result.proportions["estimate"]) == pytest.approx(expected)
    result.save(tmp_path / "run")
    reloaded = dilution.from_table(tmp_path / "run" / "proportions.csv")
    assert list(reloaded.proportions["estimate"]) == pytest.approx(expected)


def test_from_table_rejects_duplicate_generation():
    with pytest.raises(InputError, match="row 4: generation '0' appears twice"):
        dilution.from_table(COUNT_TABLE.drop(columns="Mouse"))


def test_from_table_rejects_replicate_split_by_misspelled_condition():
    table = pd.DataFrame({"condition": ["WT", "wt", "wt"], "divisions": [0, 1, 2], "share": [0.1, 0.5, 0.4]})
    with pytest.raises(InputError, match="row 2: condition is 'wt', but 'WT' in an earlier row"):
        dilution.from_table(table)


def test_from_table_with_non_numeric_time_names_it_and_omits_rates():
    result = dilution.from_table(pd.DataFrame({"time": ["3", "7", "l4"], "divisions": [1, 2, 4], "share": 1}))
    assert result.rates is None
    assert "'l4'" in result.notes[-1]
