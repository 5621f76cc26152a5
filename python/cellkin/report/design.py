"""The HTML reports of a recorder design sweep and of estimated noise levels."""

from cellkin.plot.design import MAX_PANEL_COUNT, accuracy_curves, accuracy_map, error_budget, transcript_fits
from cellkin.plot.style import render_svg
from cellkin.recorder_design.design import Design
from cellkin.recording import Counts
from cellkin.report.page import render_page
from cellkin.simulate.memoir import NOISE_SOURCES, NoiseLevels


def render_design_files(design: Design) -> dict[str, str]:
    """Return the contents of report.html and of each of its figures, by file name."""
    figures = {}
    if design.swept_parameters:
        figures["curves.svg"] = render_svg(accuracy_curves(design))
    if len(design.swept_parameters) > 1:
        figures["map.svg"] = render_svg(accuracy_map(design))
    if design.budget is not None and len(design.budget):
        figures["budget.svg"] = render_svg(error_budget(design))
    page = render_page(
        "design.html",
        design=design,
        figures=figures,
        source_descriptions=NOISE_SOURCES,
        max_panel_count=MAX_PANEL_COUNT,
    )
    return {"report.html": page, **figures}


def render_noise_page(levels: NoiseLevels, counts: Counts | None) -> str:
    fit_figure = None if counts is None else transcript_fits(counts, levels)
    return render_page("noise.html", levels=levels, fit_figure=fit_figure)
