"""The grid of parameter combinations of a sweep."""

import math
from collections.abc import Mapping
from itertools import product
from numbers import Real
from typing import Any

from cellkin._util.formatting import format_argument
from cellkin._util.validation import as_nonempty_list, validate_float, validate_integer
from cellkin.errors import InputError, ResourceLimitError
from cellkin.reconstruction.registry import resolve_method
from cellkin.recorder_design.sweep import DesignPoint
from cellkin.simulate.experiment import Experiment
from cellkin.simulate.genealogies import CellCycles, Sparse, compute_feasible_depth_range
from cellkin.simulate.memoir import NoiseLevels, build_memoir_experiment
from cellkin.simulate.readouts import Dropout
from cellkin.simulate.recorders import Edits
from cellkin.simulate.sparse import build_sparse_experiment

MAX_DESIGN_COUNT = 100_000
# An unrooted tree with fewer leaves has no nontrivial split.
_MIN_LEAF_COUNT = 4
# The kinds of sweep other than MEMOIR colonies, by the parameter that selects each.
_SWEEP_NAMES = {"leaves": "sparse trees", "cells": "CRISPR recorders"}

# The parameters of each kind of sweep, in column order, with their defaults.
_FULL_TREE_DEFAULTS: dict[str, object] = {
    "barcodes": 13,
    "collapse": 0.1,
    "generations": 3,
    "integrations": 2,
    "missing": 0,
    "noise": "all",
    "method": "auto",
}
_SPARSE_TREE_DEFAULTS: dict[str, object] = {
    "barcodes": 100,
    "leaves": None,
    "depth": None,
    "method": "parsimony",
}
_CRISPR_DEFAULTS: dict[str, object] = {
    "cells": None,
    "sites": 30,
    "rate": 0.1,
    "cassette": 3,
    "deletion": 0.0,
    "ordered": False,
    "dropout": 0.1,
    "misread": 0.0,
    "ambiguous": 0.0,
    "doublets": 0.0,
    "growth_sd": 0.0,
    "method": "auto",
}


def expand_parameter_grid(arguments: Mapping[str, object]) -> list[dict[str, Any]]:
    """Return every distinct combination of the values in `arguments`, in which None selects the default."""
    selector = next((name for name in ("leaves", "cells") if arguments[name] is not None), None)
    defaults = {"leaves": _SPARSE_TREE_DEFAULTS, "cells": _CRISPR_DEFAULTS, None: _FULL_TREE_DEFAULTS}[
        selector
    ]
    for name, argument in arguments.items():
        if name in defaults or argument is None:
            continue
        if selector is not None:
            raise InputError(f"{name} does not apply to {_SWEEP_NAMES[selector]}; omit {name} or {selector}")
        required = "leaves" if name in _SPARSE_TREE_DEFAULTS else "cells"
        raise InputError(
            f"{name} applies to {_SWEEP_NAMES[required]} only; omit {name}, or also pass {required}"
        )
    axes = {
        name: as_nonempty_list(name, default if arguments[name] is None else arguments[name])
        for name, default in defaults.items()
    }
    if (design_count := math.prod(map(len, axes.values()))) > MAX_DESIGN_COUNT:
        raise ResourceLimitError(
            f"the sweep has {design_count:,} designs, above the limit of {MAX_DESIGN_COUNT:,}; "
            "sweep fewer values"
        )
    axes["method"] = [resolve_method(method).name for method in axes["method"]]
    for name, values in axes.items():
        for value in values:
            if not isinstance(value, str | Real | None):
                raise InputError(
                    f"{name} must be a scalar or a flat list; got the item {format_argument(value)}"
                )
    distinct_values = (dict.fromkeys(values) for values in axes.values())
    grid = [dict(zip(axes, values, strict=True)) for values in product(*distinct_values)]
    # If no depth is feasible, keep them all, so that `build_design_point` reports the feasible range.
    return [parameters for parameters in grid if _is_depth_feasible(parameters)] or grid


def build_design_point(parameters: Mapping[str, Any], levels: NoiseLevels | None) -> DesignPoint:
    """Validate one combination of parameters."""
    if "cells" in parameters:
        return _build_crispr_point(parameters)
    return (
        _build_sparse_point(parameters) if "leaves" in parameters else _build_full_point(parameters, levels)
    )


def _is_depth_feasible(parameters: Mapping[str, Any]) -> bool:
    if parameters.get("depth") is None:
        return True
    min_depth, max_depth = compute_feasible_depth_range(Sparse(parameters["leaves"]).leaves)
    return min_depth <= validate_float("depth", parameters["depth"], 0) <= max_depth


def _check_asynchronous_method(method: str, selector: str) -> None:
    if method == "least-squares":
        raise InputError(
            f"method {method!r} requires synchronous trees; choose another method, or omit {selector}"
        )


def _build_crispr_point(parameters: Mapping[str, Any]) -> DesignPoint:
    _check_asynchronous_method(parameters["method"], "cells")
    cell_count = validate_integer("cells", parameters["cells"], _MIN_LEAF_COUNT)
    experiment = Experiment(
        CellCycles(cells=cell_count, growth_sd=parameters["growth_sd"]),
        Edits(**{name: parameters[name] for name in ("sites", "rate", "cassette", "deletion", "ordered")}),
        Dropout(
            parameters["dropout"], **{name: parameters[name] for name in ("misread", "ambiguous", "doublets")}
        ),
    )
    return DesignPoint(experiment, parameters["method"], generation_count=None)


def _build_sparse_point(parameters: Mapping[str, Any]) -> DesignPoint:
    _check_asynchronous_method(parameters["method"], "leaves")
    experiment = build_sparse_experiment(
        leaves=validate_integer("leaves", parameters["leaves"], _MIN_LEAF_COUNT),
        scratchpads=parameters["barcodes"],
        depth=parameters["depth"],
    )
    return DesignPoint(experiment, parameters["method"], generation_count=None)


def _build_full_point(parameters: Mapping[str, Any], levels: NoiseLevels | None) -> DesignPoint:
    if not isinstance(parameters["noise"], str):
        raise InputError(
            f"each value of noise must be a string such as 'collapse+smfish'; got {parameters['noise']!r}"
        )
    experiment_arguments = {name: value for name, value in parameters.items() if name != "method"}
    experiment = build_memoir_experiment(**experiment_arguments, levels=levels)
    generation_count = parameters["generations"]
    if 2**generation_count - parameters["missing"] < 2:
        raise InputError(
            f"generations={generation_count} with missing={parameters['missing']} leaves 1 cell, but "
            "accuracy requires at least 2; reduce missing, or increase generations"
        )
    return DesignPoint(experiment, parameters["method"], generation_count)
