"""The HTML report of distance matrices."""

from cellkin.plot.distances import distance_matrix
from cellkin.recording import Recording
from cellkin.report.page import render_page
from cellkin.tree import Trees


def render_distance_report(trees: Trees, recording: Recording, metric: str | None) -> str:
    """Render the heat map of each colony of `trees`, which are some of those of `recording`."""
    figures = [
        distance_matrix(tree, recording[colony], metric=metric, title=colony)
        for colony, tree in trees.items()
    ]
    return render_page("distances.html", figures=figures, colony_count=len(recording))
