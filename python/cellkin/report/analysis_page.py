"""The layout that the reports of all analyses share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from cellkin.analysis.result import AnalysisResult
from cellkin.report.page import render_page

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Section:
    """A part of a report. `text` explains the table, or is the caption of the figure."""

    heading: str
    text: str
    figure: Figure | None = None
    table: pd.DataFrame | None = None


def render_analysis_page(
    result: AnalysisResult, title: str, headlines: Mapping[str, object], sections: Sequence[Section]
) -> str:
    """Render `sections` between the notes of `result` and its failures."""
    return render_page("analysis.html", result=result, heading=title, headlines=headlines, sections=sections)
