"""The HTML report of a switching analysis."""

from cellkin.plot import switching as plots
from cellkin.plot.switching_trees import state_trees
from cellkin.report.page import render_page
from cellkin.switching.result import Switching
from cellkin.switching.tables import LIKELIHOOD_DEGREE

_MAX_HEADLINE_COUNT = 6


def render_switching_report(result: Switching) -> str:
    """Render `result` as a self-contained page, with each plot for which it has data."""
    has_estimates = not plots.select_plotted_estimates(result).empty
    has_genes = "gene" in result.states
    is_single_fit = not has_genes and "group" not in result.states
    has_pairs = is_single_fit and result.kinship is not None and not result.kinship.empty
    headline_rates = result.rates.head(_MAX_HEADLINE_COUNT if is_single_fit else 0)
    transitions = headline_rates["from"] + " to " + headline_rates["to"]
    degrees = result.methods["degree"]
    return render_page(
        "switching.html",
        result=result,
        has_genes=has_genes,
        is_single_fit=is_single_fit,
        headlines=dict(zip(transitions, headline_rates["estimate"], strict=True)),
        method_table=result.methods.assign(
            degree=degrees.astype(object).mask(degrees == LIKELIHOOD_DEGREE, "all")
        ),
        sampled_colony_count=int((result.colonies["tree"] == "posterior").sum()),
        rate_figure=plots.switching_rates(result) if has_estimates else None,
        histogram_figure=plots.expression_histogram(result)
        if is_single_fit and "count" in result.cells
        else None,
        kinship_figure=plots.kinship(result) if has_pairs else None,
        tree_figure=state_trees(result) if is_single_fit and len(result.states) > 1 else None,
    )
