import pytest
from matplotlib.figure import Figure

import cellkin as ck


@pytest.fixture(scope="module")
def result():
    events = ck.dilution.simulate([0.2, 0.5, 0.3], unlabelled_share=0.1, events=3000)
    return ck.dilution.chase({7: events.sample}, control=events.control)


def test_dilution_histogram_labels_peaks_by_generation(result):
    labels = ck.plot.dilution_histogram(result).axes[0].texts
    brightest_first = sorted(labels, key=lambda label: -label.get_position()[0])
    assert [label.get_text() for label in brightest_first] == ["0", "1", "2", "dim"]


def test_division_proportions_plots_estimates(result):
    bars = ck.plot.division_proportions(result).axes[0].patches
    assert [bar.get_height() for bar in bars] == list(result.proportions["estimate"])


def test_fold_change_bounds_plots_estimates(result):
    markers = [line for line in ck.plot.fold_change_bounds(result).axes[0].lines if line.get_marker() == "o"]
    assert [marker.get_xdata()[0] for marker in markers] == list(result.summary["estimate"][:2])


def test_division_rate_plots_regression_line(result):
    line = ck.plot.division_rate(result).axes[0].lines[-1]
    assert line.get_ydata()[-1] == pytest.approx(result.rates["estimate"].item())


@pytest.mark.parametrize("plot_name", ["fold_change_bounds", "division_rate"])
def test_single_panel_plot_draws_in_given_axes(result, plot_name):
    figure = Figure()
    other_ax, ax = figure.subplots(1, 2)
    assert getattr(ck.plot, plot_name)(result, ax=ax) is figure
    assert ax.lines
    assert ax.get_legend()
    assert not other_ax.lines


@pytest.mark.parametrize(
    ("plot_name", "attribute"), [("dilution_histogram", "histograms"), ("division_rate", "rates")]
)
def test_plot_rejects_result_without_required_table(plot_name, attribute):
    with pytest.raises(ck.InputError, match=f"result.{attribute} is None"):
        getattr(ck.plot, plot_name)(ck.dilution.from_proportions([0.5, 0.5]))
