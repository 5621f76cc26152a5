"""Lower bounds on cell loss, and the cell count of a hair follicle bulge."""

import math

from numpy.typing import ArrayLike

from cellkin._util.formatting import format_argument
from cellkin._util.validation import validate_float
from cellkin.dilution.arguments import as_finite_vector
from cellkin.errors import InputError

BULGE_CELL_SPACING = 5.32  # micrometers, in the mouse (Zhang et al. 2009)
LOSS_RATIO_STATISTICS = ("lost_per_initial_cell", "lost_per_final_cell")


def cell_loss(measured_fold_change: float, fold_change: float) -> dict[str, float]:
    """Compute lower bounds on cell loss from a measured and a predicted fold change.

    Parameters
    ----------
    measured_fold_change
        Final cell count divided by the initial count, measured independently of the label.
    fold_change
        Fold change that the divisions predict without loss, at least 1. The result is a lower bound only if
        this is the lower bound of the fold change.

    Returns
    -------
    dict of str to float
        ``lost_per_initial_cell`` and ``lost_per_final_cell``. Both are 0 if the measured fold change is at
        least the predicted one.

    Raises
    ------
    InputError
        If `measured_fold_change` is not positive, or `fold_change` is below 1.

    References
    ----------
    Zhang et al. (2009), equations S8 and S9.

    Examples
    --------
    >>> ck.dilution.cell_loss(2, 4)
    {'lost_per_initial_cell': 0.5, 'lost_per_final_cell': 0.25}
    """
    measured = validate_float("measured_fold_change", measured_fold_change, 0, strict=True)
    predicted = validate_float("fold_change", fold_change, 1)
    lost_per_initial_cell = max(0.0, 1 - measured / predicted)
    return {
        "lost_per_initial_cell": lost_per_initial_cell,
        "lost_per_final_cell": lost_per_initial_cell / measured,
    }


def bulge_cells(radii: ArrayLike, *, spacing: float = BULGE_CELL_SPACING) -> float:
    """Estimate the cell count of a hair follicle bulge, modeled as one ring of cells per layer.

    Parameters
    ----------
    radii
        Radius of each layer, in the unit of `spacing`.
    spacing
        Distance between adjacent cells in a ring. The default is that of the mouse, in micrometers.

    Returns
    -------
    float
        The total circumference divided by `spacing`.

    Raises
    ------
    InputError
        If `radii` is empty, or a radius or `spacing` is not positive.

    References
    ----------
    Zhang et al. (2009), supplementary methods.

    Examples
    --------
    >>> round(ck.dilution.bulge_cells([5, 8, 10, 12, 12, 10, 7]))
    76
    """
    layer_radii = as_finite_vector("radii", radii)
    if not len(layer_radii) or layer_radii.min() <= 0:
        raise InputError(f"radii must be one positive number per cell layer; got {format_argument(radii)}")
    return 2 * math.pi * float(layer_radii.sum()) / validate_float("spacing", spacing, 0, strict=True)
