import numpy as np
import pandas as pd
import pytest

import cellkin as ck
from cellkin.switching import infer

OPTIONS = {"gene": "Esrrb", "unit": "generations"}


def test_infer_with_unmatched_cells_lists_them_and_treats_them_as_unmeasured(trees, expression):
    extra_row = pd.DataFrame({"colony": ["other"], "cell": ["x"], "Esrrb": [5]})
    result = infer(trees, pd.concat([expression[11:], extra_row]), **OPTIONS)
    masked = expression.assign(Esrrb=expression["Esrrb"].mask(expression.index < 11))
    pd.testing.assert_frame_equal(result.rates, infer(trees, masked, **OPTIONS).rates)
    missing_cells = [[*cell, "trees"] for cell in expression[["colony", "cell"]][:11].to_numpy()]
    assert result.unmatched.to_numpy().tolist() == [*missing_cells, ["other", "x", "table"]]
    assert len(result.notes) == 2
    assert result.colonies["measured"].tolist() == [5] + [8] * 28


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (-1, "row 4: Esrrb is -1.* negative"),
        (2.5, "row 4.* raw counts"),
        ("many", "row 4.* must be a number"),
    ],
)
def test_infer_rejects_invalid_count(trees, expression, value, message):
    expression["Esrrb"] = expression["Esrrb"].astype(object).mask(expression.index == 3, value)
    with pytest.raises(ck.InputError, match=message):
        infer(trees, expression, **OPTIONS)


@pytest.mark.parametrize(
    ("modify_table", "message"),
    [
        (lambda table: table.drop(columns="Esrrb"), "no column 'Esrrb'"),
        (lambda table: table.iloc[[0, 1, 0]], "row 3.*row 1"),
        (lambda table: table.assign(cell="x" + table["cell"]), "no cell of .* is among the cells"),
        (lambda table: table.drop(columns="colony")[:8], "several colonies have a cell"),
        (lambda table: table[::8], "no colony has two cells"),
        (lambda table: table.assign(Esrrb=np.nan), "no colony has two cells"),
        (lambda table: table.assign(Esrrb=[f"s{row}" for row in table.index]), "240 distinct labels"),
        (lambda table: table.assign(Esrrb=["on", "On", "off"] * 80), "one spelling per state"),
    ],
)
def test_infer_rejects_invalid_table(trees, expression, modify_table, message):
    with pytest.raises(ck.InputError, match=message):
        infer(trees, modify_table(expression), **OPTIONS)


@pytest.mark.parametrize(
    ("newick", "length_unit", "options", "message"),
    [
        ("(a:1,b:1);", "time", {}, "unit is required"),
        ("(a:1,b:1);", "distance", {"unit": "generations"}, "barcode distances"),
        ("(a:1,b:1);", "fraction", {"unit": "time"}, "pass its duration"),
        ("(a:1,b:1);", "unknown", {"unit": "days"}, "unit must be one of"),
        ("(a:1,b:1);", "unknown", {"unit": "time", "duration": 3}, "duration=3 .*omit duration"),
        ("(a:1,b:1);", "unknown", {"unit": "time", "generation_time": 3}, "omit generation_time"),
        (
            "(a:1,b:1);",
            "fraction",
            {"unit": "time", "duration": 3, "generation_time": 1},
            "omit generation_time",
        ),
        ("(a:1,b);", "unknown", {"unit": "time"}, "without a length"),
        ("(a:1,b:-1);", "unknown", {"unit": "time"}, "negative"),
        ("(a:0,b:0);", "unknown", {"unit": "time"}, "length 0"),
        ("(a,b,a);", "unknown", {"unit": "generations"}, "two leaves named 'a'"),
        ("(a,b);", "unknown", {"unit": "generations", "method": "decay"}, "two adjacent degrees"),
        ("(a,b);", "unknown", {"unit": "generations", "method": "pairs", "degree": 2}, "degree must .*got 2"),
        ("(a,b);", "unknown", {"unit": "generations", "degree": 1}, "degree=1 does not apply"),
        ("(a,b);", "unknown", {"unit": "generations", "states": 3}, "states=3, but state has 2"),
        ("(a,b);", "unknown", {"unit": "generations", "level": 95}, "level must be"),
    ],
)
def test_infer_rejects_invalid_trees_and_options(newick, length_unit, options, message):
    expression = pd.DataFrame({"cell": ["a", "b"], "state": ["on", "off"]})
    with pytest.raises(ck.InputError, match=message):
        infer(ck.Tree.from_newick(newick, unit=length_unit), expression, gene="state", **options)


@pytest.mark.parametrize(("names", "labels"), [(["+", "-"], None), ([0, 1], True), ([False, True], None)])
def test_infer_with_signs_or_numbers_as_labels_gives_same_rates(trees, expression, names, labels):
    expected = infer(trees, expression, gene="true_state", unit="generations").rates
    assert expected["from"].tolist() == ["low", "high"]
    expression["state"] = np.where(expression["true_state"] == "low", *names)
    actual = infer(trees, expression, gene="state", unit="generations", labels=labels).rates
    assert actual["estimate"].tolist() == expected["estimate"].tolist()


def test_infer_with_spreadsheet_export_matches_data_frame(trees, expression, tmp_path):
    expression["Esrrb"] = expression["Esrrb"].mask(expression.index == 9)
    text = expression.rename(columns={"cell": "Cell ID"}).to_csv(
        sep=";", decimal=",", na_rep="NA", index=False
    )
    (tmp_path / "counts.csv").write_text(f"Plate 3\n\n{text}", "utf-8-sig")
    actual = infer(trees, tmp_path / "counts.csv", **OPTIONS)
    pd.testing.assert_frame_equal(actual.cells, infer(trees, expression, **OPTIONS).cells)


def test_result_round_trips_through_save_and_load(trees, expression, tmp_path):
    result = infer(trees, expression[1:], all_methods=True, resamples=20, **OPTIONS)
    result.save(tmp_path)
    loaded = ck.load(tmp_path)
    for name, value in vars(result).items():
        if isinstance(value, pd.DataFrame):
            pd.testing.assert_frame_equal(getattr(loaded, name), value, obj=name)
    assert repr(loaded) == repr(result)


def test_infer_with_dash_among_labels_treats_it_as_unmeasured(trees, expression):
    is_blank = expression.index % 9 == 0
    results = [
        infer(
            trees,
            expression.assign(state=expression["true_state"].mask(is_blank, blank)),
            gene="state",
            unit="generations",
        )
        for blank in ("-", "")
    ]
    pd.testing.assert_frame_equal(results[0].rates, results[1].rates)


@pytest.mark.parametrize("options", [{}, {"generation_time": 2}, {"method": "pairs", "resamples": 20}])
def test_infer_with_integer_lengths_matches_single_child_nodes(options):
    def read_copies(newick):
        return {index: ck.Tree.from_newick(newick) for index in range(150)}

    expanded = read_copies("((((a)),((b,c),(d))),(((e,f),(g,h))));")
    pruned = read_copies("((a:3,((b:1,c:1):1,d:2):1):1,((e:1,f:1):1,(g:1,h:1):1):2);")
    expression = ck.switching.simulate(expanded, unit="generations")
    expected = infer(expanded, expression, **OPTIONS, **options)
    actual = infer(pruned, expression, **OPTIONS, **options)
    pd.testing.assert_frame_equal(actual.rates, expected.rates, rtol=1e-3)
    assert "numbers of generations" in actual.notes[-1]


@pytest.mark.parametrize("length", [0.5, 48])
def test_infer_in_generations_with_lengths_in_time_counts_branches(trees, expression, length):
    timed_trees = {
        name: ck.Tree.from_parents(tree.parent, tree.names, length=length) for name, tree in trees.items()
    }
    result = infer(timed_trees, expression, **OPTIONS)
    pd.testing.assert_frame_equal(result.rates, infer(trees, expression, **OPTIONS).rates)
    assert "counted as one generation" in result.notes[-1]
