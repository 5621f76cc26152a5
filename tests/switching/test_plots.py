import pytest
from matplotlib.figure import Figure

import cellkin as ck
from cellkin.errors import NoEstimateWarning
from cellkin.plot.style import render_svg
from cellkin.report.switching import render_switching_report


@pytest.mark.parametrize("plot_name", ["expression_histogram", "kinship", "state_trees"])
def test_plot_with_given_axes_draws_only_on_them(trees, expression, plot_name):
    result = ck.switching.infer(
        trees, expression, gene="Esrrb", unit="generations", method="pairs", resamples=20
    )
    figure = Figure()
    unused_ax, ax = figure.subplots(1, 2)
    assert getattr(ck.plot, plot_name)(result, ax=ax) is figure
    assert ax.has_data()
    assert ax.get_legend() is not None
    assert not unused_ax.has_data()
    assert not figure.legends


def test_report_and_plots_escape_user_text():
    trees = {f"$<i>{index}^$": ck.Tree.from_newick("((a:1,b:1):1,(c:1,d:1):1);") for index in range(12)}
    expression = ck.switching.simulate(trees, unit="time", rates=(0.1, 0.1))
    expression["<b>"] = expression["true_state"].map({"low": "_<script>", "high": r"$\frac$"})
    result = ck.switching.infer(trees, expression, gene="<b>", unit="time", all_methods=True, resamples=20)
    html = render_switching_report(result)
    assert "<script>" not in html
    assert "Switching of &lt;b&gt;" in html
    assert "_&lt;script&gt;" in render_svg(ck.plot.state_trees(result))


def test_report_without_rates_shows_reason():
    trees = ck.simulate.grow(ck.simulate.Synchronous(3), colonies=10)
    expression = ck.switching.simulate(trees, unit="generations", means=(30, 31), sizes=(4, 4))
    with pytest.warns(NoEstimateWarning, match="no evidence"):
        result = ck.switching.infer(trees, expression, gene="Esrrb", unit="generations", all_methods=True)
    assert "no evidence of two states" in render_switching_report(result)
    with pytest.raises(ck.InputError, match="no rates"):
        ck.plot.switching_rates(result)


def test_state_trees_with_collapsed_clades_keeps_labels_inside_axes():
    clades = [f"({','.join(f'{prefix}{index}' for index in range(300))})" for prefix in "ab"]
    tree = ck.Tree.from_newick(f"({','.join(clades)});")
    expression = ck.switching.simulate(tree, unit="generations", rates=(0.3, 0.3))
    result = ck.switching.infer(tree, expression, gene="true_state", unit="generations")
    assert any("one colony" in note for note in result.notes)
    figure = ck.plot.state_trees(result)
    figure.draw_without_rendering()
    ax = figure.axes[0]
    assert len(ax.texts) == 3
    assert all(ax.bbox.overlaps(text.get_window_extent()) for text in ax.texts)
