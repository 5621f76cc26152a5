"""`GatingStrategy`: a hierarchy of gates, with the per-sample variants of a FlowJo workspace."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import takewhile
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from cellkin._util.formatting import format_argument, format_list
from cellkin._util.validation import validate_instance, validate_names
from cellkin.cytometry.event_table import EventTable
from cellkin.cytometry.gates import Gate
from cellkin.cytometry.regions import Mask
from cellkin.cytometry.spillover import Spillover
from cellkin.errors import InputError

# Together, these identify an acquisition even if its file was renamed.
ACQUISITION_KEYWORDS = ("$FIL", "$DATE", "$BTIM", "$TOT")
_MAX_LISTED_GATES = 40

# Given a gate, the mask of its parent and its own mask, returns the mask to use in place of its own.
type MaskHook = Callable[[Gate, Mask, Mask], Mask]


class WorkspaceSample(NamedTuple):
    """A sample of a workspace: its name, the parts of its path, its `ACQUISITION_KEYWORDS` and its gates."""

    name: str
    path_parts: tuple[str, ...]
    acquisition: tuple[str, ...]
    strategy: GatingStrategy

    def score_match(self, events: EventTable) -> tuple[bool, int]:
        """Return whether `events` is the same acquisition, and how many trailing path parts agree."""
        acquisition = tuple(events.keywords.get(name, "") for name in ACQUISITION_KEYWORDS)
        parts = events.source.file.absolute().parts if events.source.file else ()
        pairs = zip(reversed(parts), reversed(self.path_parts), strict=False)
        shared_count = len(list(takewhile(lambda pair: pair[0].casefold() == pair[1].casefold(), pairs)))
        is_same_acquisition = all(acquisition) and acquisition == self.acquisition
        return is_same_acquisition, shared_count or int(parts[-1:] == (self.name,))


@dataclass(frozen=True, repr=False)
class GatingStrategy:
    """A hierarchy of gates, from `read_gates` or `fit_gates`.

    Attributes
    ----------
    gates
        The gates of any tube that is not among `samples`.
    spillover
        The matrix that the workspace applies to those tubes, or None.
    samples
        The samples of a FlowJo workspace, each with its own gates.
    origin
        The gate file, for messages.
    notes
        What automatic gating found and decided.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> sizes = np.concatenate([rng.normal(90_000, 9000, 800), rng.exponential(5000, 200)])
    >>> events = ck.cytometry.EventTable.from_frame(pd.DataFrame({"FSC-A": sizes}))
    >>> ck.cytometry.fit_gates([events]).compute_masks(events).sum().to_dict()
    {'cells': 800}
    """

    gates: tuple[Gate, ...]
    spillover: Spillover | None = None
    samples: tuple[WorkspaceSample, ...] = ()
    origin: str = field(default="the gating strategy", compare=False)
    notes: tuple[str, ...] = field(default=(), compare=False)

    def __post_init__(self) -> None:
        name_counts = Counter(gate.name for gate in self.gates)
        if repeated := [name for name, count in name_counts.items() if count > 1]:
            raise InputError(f"{self.origin} defines the gate {repeated[0]!r} twice; rename one")
        for gate in self.gates:
            if undefined := [name for name in gate.dependencies if name not in name_counts]:
                raise InputError(
                    f"{self.origin}: gate {gate.name!r} refers to the undefined gate {undefined[0]!r}; "
                    "export all gates"
                )
        self._sort_gates(name_counts)

    @classmethod
    def from_sequence(cls, gates: Iterable[Gate], *, notes: tuple[str, ...] = ()) -> Self:
        """Nest `gates`, so that each is the parent of the next."""
        nested: list[Gate] = []
        for gate in gates:
            nested.append(replace(gate, parent=nested[-1].name if nested else None))
        return cls(tuple(nested), notes=notes)

    def __repr__(self) -> str:
        return f"GatingStrategy({format_list(self.gate_names, 8) or 'no gates'})"

    @property
    def gate_names(self) -> list[str]:
        """The name of every gate, in the order of the file."""
        return list(dict.fromkeys(gate.name for variant in self.variants for gate in variant.gates))

    @property
    def variants(self) -> list[GatingStrategy]:
        """The strategy itself, followed by that of each sample."""
        return [self, *(sample.strategy for sample in self.samples)]

    def compute_masks(self, events: EventTable, populations: Iterable[str] | None = None) -> pd.DataFrame:
        """Return a boolean DataFrame with one row per event, and one column per gate or per population.

        An event is in a population if it is in the gate and in all of the gate's ancestors.
        """
        strategy = self.select_sample(validate_instance("events", events, EventTable))
        if populations is None:
            names = {gate.name: gate.name for gate in strategy.gates}
        else:
            names = {
                name: strategy.find_gate(name).name for name in validate_names("populations", populations)
            }
        masks = strategy.apply_gates(events, names.values())
        return pd.DataFrame({key: masks[name] for key, name in names.items()}, pd.RangeIndex(len(events)))

    def to_frame(self) -> pd.DataFrame:
        """Return the ``gate``, ``parent`` and ``definition`` of each gate."""
        gates = {gate.name: gate for variant in reversed(self.variants) for gate in variant.gates}
        rows = [(name, gates[name].parent or "", gates[name].describe()) for name in self.gate_names]
        return pd.DataFrame(rows, columns=["gate", "parent", "definition"])

    def find_gate(self, name: str) -> Gate:
        """Return the gate with the name `name`, or whose path ends in it, as in ``"CD4+/IFNg+"``."""
        if name in self._gates_by_name:
            return self._gates_by_name[name]
        suffix = "/" + name.removeprefix("/")
        matches = [gate for gate in self.gates if f"/{gate.path}".endswith(suffix)]
        if len(matches) == 1:
            return matches[0]
        problem = "several gates" if matches else "no gate"
        choices = format_list([gate.name for gate in matches or self.gates], _MAX_LISTED_GATES)
        raise InputError(
            f"{self.origin} has {problem} named {format_argument(name)}; pass one of {choices} as the "
            "population (--population)"
        )

    def select_sample(self, events: EventTable) -> GatingStrategy:
        """Return the gates that the workspace has for the file of `events`, or else the shared gates."""
        if not self.samples:
            return self
        scores = [sample.score_match(events) for sample in self.samples]
        best_score = max(scores)
        matches = [
            sample.strategy
            for sample, score in zip(self.samples, scores, strict=True)
            if score == best_score and any(score)
        ]
        if matches and all(match == matches[0] for match in matches):
            return matches[0]
        if self.gates and not matches:
            return self
        problem = "matches several samples" if matches else "is not a gated sample"
        raise InputError(
            f"{events.source.location} {problem} of {self.origin}, whose samples have different gates; gate "
            "it in the workspace, or choose gates with read_gates(sample=) or read_gates(group=)"
        )

    def apply_gates(
        self,
        events: EventTable,
        names: Iterable[str],
        *,
        root_mask: Mask | None = None,
        hook: MaskHook | None = None,
    ) -> dict[str, Mask]:
        """Return the masks of the gates `names` and of their dependencies, in the order of evaluation."""
        root_mask = np.ones(len(events), bool) if root_mask is None else root_mask
        masks: dict[str, Mask] = {}
        for gate in self._sort_gates(names):
            parent_mask = root_mask if gate.parent is None else masks[gate.parent]
            try:
                mask = gate.compute_mask(events, parent_mask, masks)
            except InputError as error:
                raise InputError(f"gate {gate.name!r}: {error}") from None
            masks[gate.name] = hook(gate, parent_mask, mask) if hook else mask
        return masks

    @cached_property
    def _gates_by_name(self) -> Mapping[str, Gate]:
        return {gate.name: gate for gate in self.gates}

    def _sort_gates(self, names: Iterable[str]) -> list[Gate]:
        """Return the gates `names` and their dependencies, each after the gates that it depends on."""
        graph: dict[str, tuple[str, ...]] = {}
        stack = list(names)[::-1]
        while stack:
            if (name := stack.pop()) not in graph:
                graph[name] = self._gates_by_name[name].dependencies
                stack.extend(graph[name])
        try:
            return [self._gates_by_name[name] for name in TopologicalSorter(graph).static_order()]
        except CycleError as error:
            raise InputError(
                f"{self.origin}: the gates {format_list(error.args[1][1:])} depend on each other; remove one "
                "of the references"
            ) from None
