"""The HTML report of a simulation."""

from collections.abc import Mapping

import pandas as pd

from cellkin.report.cards import build_tree_cards
from cellkin.report.page import render_page
from cellkin.simulate.experiment import Simulation


def render_simulation_page(first_chunk: Simulation, colony_count: int, settings: Mapping[str, object]) -> str:
    """Render the settings and the first trees. `colony_count` is the total over all chunks."""
    setting_rows = [(name, str(value)) for name, value in settings.items() if value is not None]
    return render_page(
        "simulation.html",
        colony_count=colony_count,
        settings=pd.DataFrame(setting_rows, columns=["setting", "value"]),
        cards=build_tree_cards(first_chunk.trees, first_chunk.recording),
    )
