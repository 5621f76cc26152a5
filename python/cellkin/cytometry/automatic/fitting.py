"""`fit_gates`: one set of automatic gates for all tubes of an experiment."""

from collections.abc import Iterable, Sequence

import numpy as np

from cellkin._util.formatting import format_list
from cellkin._util.validation import as_nonempty_list, validate_instance
from cellkin.cytometry.automatic.debris import fit_debris_gate
from cellkin.cytometry.automatic.doublets import MAX_SATURATED_FRACTION, fit_doublet_gate
from cellkin.cytometry.automatic.flow import FlowGate
from cellkin.cytometry.automatic.pool import EventPool, Role, TubeSample
from cellkin.cytometry.automatic.positives import find_positive_threshold
from cellkin.cytometry.event_table import EventTable
from cellkin.cytometry.gates import Dimension, RegionGate
from cellkin.cytometry.regions import Mask, Rectangle
from cellkin.cytometry.strategy import GatingStrategy

# Above this correlation with the label, a viability signal is the label's spillover.
_MAX_LABEL_CORRELATION = 0.9
_MIN_CORRELATION_EVENT_COUNT = 20
_FLOW_ROLES: tuple[Role, ...] = ("size", "granularity", "label")


def fit_gates(
    tubes: Iterable[EventTable], *, channel: str | None = None, viability_channel: str | None = None
) -> GatingStrategy:
    """Fit one set of gates that removes unstable flow, debris, doublets and dead cells from all `tubes`.

    A gate is fitted only if the tubes have its channels and contain events to remove, so data that are
    already gated pass unchanged.

    Parameters
    ----------
    tubes
        The events of each tube, including the controls.
    channel
        The channel of the label. It distinguishes small resting cells from debris, and large divided cells
        from doublets.
    viability_channel
        The channel in which dead cells are bright. The default is the one that is named after a viability
        dye, if there is one.

    Returns
    -------
    GatingStrategy
        Up to four nested gates: ``stable_flow``, ``cells``, ``singlets`` and ``live``. Its ``notes`` state
        why a gate is absent.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> stain = np.concatenate([rng.normal(50, 30, 900), rng.normal(20_000, 3000, 100)])
    >>> frame = pd.DataFrame({"FSC-A": rng.normal(90_000, 9000, 1000), "APC-A :: Zombie NIR": stain})
    >>> events = ck.cytometry.EventTable.from_frame(frame)
    >>> ck.cytometry.fit_gates([events]).compute_masks(events).sum().to_dict()
    {'live': 900}
    """
    tables = [tubes] if isinstance(tubes, EventTable) else as_nonempty_list("tubes", tubes)
    samples = [
        TubeSample.from_events(
            validate_instance("each item of tubes", events, EventTable),
            label=channel,
            viability=viability_channel,
            tube_count=len(tables),
        )
        for events in tables
    ]
    return fit_pooled_gates(samples)


def fit_pooled_gates(samples: Sequence[TubeSample]) -> GatingStrategy:
    pool = EventPool.from_samples(samples)
    everything = np.ones(len(pool.tube_indices), bool)
    # Dead cells are small, and fill the valley between debris and live cells: refit once without them.
    debris_gate = fit_debris_gate(pool, everything)
    is_cell = _apply_to_pool(debris_gate, pool)
    live_gate, viability_note = _fit_viability_gate(pool, is_cell, samples)
    is_live = _apply_to_pool(live_gate, pool)
    if live_gate is not None:
        # The dead cells of a tube without the dye pass its gate.
        is_live &= np.isfinite(pool.values["viability"])
        debris_gate = fit_debris_gate(pool, is_live) or debris_gate
        is_cell = _apply_to_pool(debris_gate, pool)
    doublet_gate = fit_doublet_gate(pool, is_cell & is_live)

    gates = (_create_flow_gate(pool), debris_gate, doublet_gate, live_gate)
    notes = [viability_note]
    if "size" in pool.channels:
        notes += [
            "" if debris_gate else "No debris was detected, so no scatter gate was applied.",
            "" if doublet_gate else _explain_absent_doublet_gate(pool),
            _describe_saturation(pool, is_cell & is_live),
            _describe_voltage_differences(samples),
        ]
    return GatingStrategy.from_sequence(filter(None, gates), notes=tuple(filter(None, notes)))


def _create_flow_gate(pool: EventPool) -> FlowGate | None:
    channels = tuple(pool.channels[role].detector for role in _FLOW_ROLES if role in pool.channels)
    if "time" not in pool.channels:
        return None
    return FlowGate(name="stable_flow", time_channel=pool.channels["time"].detector, channels=channels)


def _fit_viability_gate(
    pool: EventPool, is_cell: Mask, samples: Sequence[TubeSample]
) -> tuple[RegionGate | None, str]:
    """Return the gate, or None and a note that states why there is none."""
    if "viability" not in pool.channels:
        if candidates := sorted({name for sample in samples for name in sample.viability_candidates}):
            problem = f"several channels are named after a viability dye ({format_list(candidates)})"
        elif "size" in pool.channels:
            problem = "no channel is named after a viability dye"
        else:
            return None, ""
        return None, f"Dead cells were not gated: {problem}; pass viability_channel (--viability)."
    channel = pool.channels["viability"]
    values = pool.values["viability"]
    eligible = is_cell & np.isfinite(values)
    if (threshold := find_positive_threshold(pool.split_by_tube(values, eligible))) is None:
        return (
            None,
            f"No dead cells were detected in {channel.full_name!r}, so no viability gate was applied.",
        )
    if _is_label_spillover(pool, eligible & (values >= threshold)):
        return None, (
            f"Dead cells were not gated: the signal in {channel.full_name!r} is proportional to the label; "
            "pass a compensation matrix (--spillover), or another viability_channel (--viability)."
        )
    gate = RegionGate(
        name="live",
        dimensions=(Dimension(channel.detector),),
        region=Rectangle(((-np.inf, threshold),)),
        description=f"{channel.full_name} below {threshold:.4g}",
    )
    return gate, ""


def _is_label_spillover(pool: EventPool, is_positive: Mask) -> bool:
    if "label" not in pool.channels:
        return False
    labels = pool.values["label"][is_positive]
    stains = pool.values["viability"][is_positive]
    is_valid = np.isfinite(labels) & (labels > 0) & (stains > 0)
    if is_valid.sum() < max(_MIN_CORRELATION_EVENT_COUNT, len(labels) / 2):
        return False
    with np.errstate(invalid="ignore", divide="ignore"):
        correlation = np.corrcoef(np.log(labels[is_valid]), np.log(stains[is_valid]))[0, 1]
    return bool(correlation > _MAX_LABEL_CORRELATION)


def _apply_to_pool(gate: RegionGate | None, pool: EventPool) -> Mask:
    """Return which pooled events pass `gate`. Events without one of its channels pass."""
    if gate is None:
        return np.ones(len(pool.tube_indices), bool)
    values_by_name = {pool.channels[role].detector: values for role, values in pool.values.items()}
    coordinates = [item.apply_transform(values_by_name[item.channel]) for item in gate.dimensions]
    return np.asarray(gate.region.contains(coordinates) | np.isnan(coordinates).any(axis=0))


def _explain_absent_doublet_gate(pool: EventPool) -> str:
    if "pulse_x" in pool.channels:
        return "No doublets were detected, so no singlet gate was applied."
    return "Doublets were not gated: that needs two of the area, height and width of one scatter channel."


def _describe_saturation(pool: EventPool, is_cell: Mask) -> str:
    if np.isposinf(pool.values["size"][is_cell]).sum() <= MAX_SATURATED_FRACTION * is_cell.sum():
        return ""
    return (
        f"More than {MAX_SATURATED_FRACTION:.0%} of the cells saturate "
        f"{pool.channels['size'].detector}. Doublets among them cannot be gated, and lower the fold change; "
        "acquire at a lower voltage."
    )


def _describe_voltage_differences(samples: Sequence[TubeSample]) -> str:
    voltages = sorted({sample.size_voltage for sample in samples} - {0})
    if len(voltages) < 2:
        return ""
    return (
        f"The tubes have forward scatter voltages from {voltages[0]:g} to {voltages[-1]:g}, but share one "
        "set of gates; check the gate plots."
    )
