"""Division counts from the dilution of a label that halves at each division, such as H2B-GFP or CFSE."""

from cellkin.cytometry.events import read_columns, read_events
from cellkin.dilution.api import chase, fit, fit_sheet
from cellkin.dilution.loss import bulge_cells, cell_loss
from cellkin.dilution.precomputed import from_counts, from_proportions, from_table
from cellkin.dilution.result import Divisions
from cellkin.dilution.simulation import SimulatedEvents, simulate

__all__ = [
    "Divisions",
    "SimulatedEvents",
    "bulge_cells",
    "cell_loss",
    "chase",
    "fit",
    "fit_sheet",
    "from_counts",
    "from_proportions",
    "from_table",
    "read_columns",
    "read_events",
    "simulate",
]
