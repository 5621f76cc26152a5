"""The `gates` dictionary: inclusive bounds on the linear, compensated intensities of channels."""

import math

from cellkin._util.formatting import format_argument
from cellkin._util.validation import validate_float
from cellkin.cytometry.event_table import EventTable
from cellkin.cytometry.gates import Dimension, Gate, GateBounds, RegionGate
from cellkin.cytometry.regions import Rectangle
from cellkin.errors import InputError


def parse_range_gates(gates: GateBounds | None) -> tuple[RegionGate, ...]:
    """Validate the `gates` argument, and return gates named ``CHANNEL=MIN:MAX``."""
    try:
        bounds = {str(channel): (minimum, maximum) for channel, (minimum, maximum) in (gates or {}).items()}
    except AttributeError, TypeError, ValueError:
        raise InputError(
            "gates must map channel names to (minimum, maximum), as in {'CD34': (500, None)}; "
            f"got {format_argument(gates)}"
        ) from None
    parsed: list[RegionGate] = []
    for channel, (minimum, maximum) in bounds.items():
        interval = (
            _validate_bound(f"the minimum of gates[{channel!r}]", minimum, unbounded=-math.inf),
            _validate_bound(f"the maximum of gates[{channel!r}]", maximum, unbounded=math.inf),
        )
        label = ":".join(f"{bound:g}" if math.isfinite(bound) else "" for bound in interval)
        parsed.append(
            RegionGate(
                name=f"{channel}={label}",
                dimensions=(Dimension(channel),),
                region=Rectangle((interval,), includes_maximum=True),
            )
        )
    return tuple(parsed)


def build_empty_gate_error(gate: Gate, events: EventTable) -> InputError:
    hint = "widen the gates"
    if isinstance(gate, RegionGate) and len(gate.dimensions) == 1:
        values = gate.dimensions[0].read_values(events, slice(None))
        hint = f"that channel ranges from {values.min():g} to {values.max():g}, so {hint}"
    return InputError(f"{events.source.location}: no event remains after the gate {gate.name}; {hint}")


def _validate_bound(name: str, bound: float | None, *, unbounded: float) -> float:
    return unbounded if bound in (None, unbounded) else validate_float(name, bound)
