import numpy as np
import pandas as pd
import pytest
from scipy import stats

from cellkin import InputError, dilution

FOLD_CHANGES = {"stim": [1.8, 1.5, 1.6, 1.9], "treg": [1.5, 1.2, 1.35, 1.5], "drug": [1.7, 1.6, 1.5, 1.85]}


def build_table(fold_changes=FOLD_CHANGES, *, is_paired=True):
    """Return two generations per replicate, whose proportions give its fold change."""
    return pd.DataFrame(
        {
            "donor": f"d{index}" if is_paired else f"{condition}{index}",
            "condition": condition,
            "divisions": divisions,
            "proportion": proportion,
        }
        for condition, values in fold_changes.items()
        for index, fold_change in enumerate(values)
        for divisions, proportion in enumerate((2 / fold_change - 1, 2 - 2 / fold_change))
    )


def select_rows(result, statistic="fold_change"):
    return result.comparisons[result.comparisons["statistic"] == statistic]


@pytest.mark.parametrize("is_paired", [True, False])
def test_comparisons_match_scipy_tests_on_log_fold_changes(is_paired):
    rows = select_rows(dilution.from_table(build_table(is_paired=is_paired)))
    assert list(zip(rows["first"], rows["second"], strict=True)) == [
        ("stim", "treg"),
        ("stim", "drug"),
        ("treg", "drug"),
    ]
    for row in rows.itertuples():
        second, first = np.log([FOLD_CHANGES[row.second], FOLD_CHANGES[row.first]])
        expected = (
            stats.ttest_rel(second, first) if is_paired else stats.ttest_ind(second, first, equal_var=False)
        )
        assert row.ratio == pytest.approx(np.exp(second.mean() - first.mean()))
        assert [row.lower, row.upper] == pytest.approx(np.exp(expected.confidence_interval(0.9)))
        assert row.p_value == pytest.approx(expected.pvalue)
    assert list(rows["q_value"]) == pytest.approx(stats.false_discovery_control(rows["p_value"]))


def test_comparisons_report_percent_suppression_of_division_index():
    result = dilution.from_table(build_table({"stim": [1.8, 1.8], "treg": [1.2, 1.2]}))
    assert select_rows(result, "division_index")["percent_suppression"].item() == pytest.approx(75)


def test_comparisons_with_reference_use_it_as_first():
    rows = select_rows(dilution.from_table(build_table(), reference="drug"))
    assert list(zip(rows["first"], rows["second"], strict=True)) == [("drug", "stim"), ("drug", "treg")]
    with pytest.raises(InputError, match="got 'Drug', and the conditions are 'stim'"):
        dilution.from_table(build_table(), reference="Drug")


def test_comparisons_of_single_samples_use_fit_error_and_allow_no_division():
    table = pd.DataFrame({"condition": [*"aabb"], "divisions": [0, 1] * 2, "count": [500, 500, 1000, 0]})
    rows = dilution.from_table(table).comparisons
    assert set(rows["test"]) == {"fit error only"}
    assert rows["lower"][0] < 0.75 < rows["upper"][0] < 0.8
    assert np.isfinite(rows["ratio"]).all()


def test_comparisons_average_replicates_of_one_donor():
    table = pd.concat(
        [build_table().assign(animal=lambda rows, name=name: rows["donor"] + name) for name in "xy"]
    )
    expected = dilution.from_table(build_table()).comparisons
    pd.testing.assert_frame_equal(dilution.from_table(table).comparisons, expected)


@pytest.mark.parametrize("is_paired", [True, False])
def test_from_table_uses_extra_column_as_factor(is_paired):
    table = build_table(is_paired=is_paired).rename(columns={"condition": "ratio"})
    result = dilution.from_table(
        table.assign(mfi=range(len(table)), label=table["divisions"].map("G{}".format))
    )
    assert result.factors == ("sheet_ratio",)
    assert list(result.summary.loc["fold_change", "sheet_ratio"]) == list(FOLD_CHANGES)


def test_from_table_with_generations_from_one_requires_undivided_generation():
    table = pd.DataFrame({"generation": [1, 2], "percent": [50, 50]})
    with pytest.raises(InputError, match="--undivided-generation"):
        dilution.from_table(table)
    results = [dilution.from_table(table, undivided_generation=number) for number in (0, 1)]
    assert [result.summary["estimate"]["mean_divisions"] for result in results] == [1.5, 0.5]


@pytest.mark.parametrize(
    ("column", "values", "interval"),
    [
        ("Cells (%)", [40, 60], "none"),
        ("% of cells", [40, 60], "none"),
        ("count", [40.5, 59.5], "none"),
        ("count", [40, 60], "fit error only"),
    ],
)
def test_from_table_distinguishes_percentages_from_counts(column, values, interval):
    result = dilution.from_table(pd.DataFrame({"divisions": [0, 1], column: values}))
    assert result.summary["interval"]["fold_change"] == interval
