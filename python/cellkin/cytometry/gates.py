"""Gates: the rules that select a population from its parent population."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from cellkin._util.arrays import FloatArray
from cellkin.cytometry.channels import ChannelName
from cellkin.cytometry.event_table import EventTable
from cellkin.cytometry.fcs.source import EventSelection
from cellkin.cytometry.regions import Mask, Rectangle, Region
from cellkin.cytometry.spillover import Spillover
from cellkin.cytometry.transforms import Transform

# The `gates` argument: channel name to (minimum, maximum), where None is unbounded.
type GateBounds = Mapping[str, tuple[float | None, float | None]]


class Ratio(NamedTuple):
    """Gating-ML's `fratio`: ``factor * (x - numerator_offset) / (y - denominator_offset)``."""

    denominator: str
    factor: float = 1.0
    numerator_offset: float = 0.0
    denominator_offset: float = 0.0
    bounds: tuple[float, float] = (-math.inf, math.inf)


@dataclass(frozen=True)
class Dimension:
    """One axis of a gate.

    Attributes
    ----------
    channel
        A channel or fluorochrome, which is the numerator if there is a `ratio`.
    compensation
        A matrix, True for the matrix of the events, False for none, or None to use the events as they are.
    """

    channel: str
    transform: Transform | None = None
    compensation: Spillover | bool | None = None
    ratio: Ratio | None = None

    @property
    def label(self) -> str:
        return f"{self.channel} / {self.ratio.denominator}" if self.ratio else self.channel

    @property
    def is_fluorescence(self) -> bool:
        return ChannelName(self.channel, "").is_fluorescence

    def read_values(self, events: EventTable, indices: EventSelection) -> FloatArray:
        """Return the linear values of the events at `indices`."""
        if self.compensation is not None:
            events = events.with_compensation(self.compensation)
        values = events[self.channel][indices]
        if self.ratio is None:
            return values
        denominator, factor, numerator_offset, denominator_offset, bounds = self.ratio
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            ratios = (
                factor * (values - numerator_offset) / (events[denominator][indices] - denominator_offset)
            )
        return np.clip(ratios, *bounds)

    def apply_transform(self, values: FloatArray) -> FloatArray:
        with np.errstate(over="ignore"):
            return values if self.transform is None else self.transform.apply(values)


@dataclass(frozen=True, kw_only=True)
class Gate(ABC):
    """A node of a gating hierarchy.

    Attributes
    ----------
    name
        Unique within the hierarchy.
    parent
        The name of the gate whose events this one selects from, or None for all events.
    path
        The names from the root to this gate, as the file states them, joined by "/".
    """

    name: str
    parent: str | None = None
    path: str = ""

    @property
    def dependencies(self) -> tuple[str, ...]:
        """The names of the gates whose masks this one needs."""
        return () if self.parent is None else (self.parent,)

    @property
    @abstractmethod
    def is_marker_gate(self) -> bool:
        """Whether the gate can depend on a stain."""

    @abstractmethod
    def describe(self) -> str:
        """Return the definition as one line of text."""

    @abstractmethod
    def compute_mask(self, events: EventTable, parent_mask: Mask, masks: Mapping[str, Mask]) -> Mask:
        """Return which events are in both the gate and its parent. `masks` holds the `dependencies`."""


@dataclass(frozen=True, kw_only=True)
class RegionGate(Gate):
    """Selects the events inside `region`, or those outside it if `is_complement`."""

    dimensions: tuple[Dimension, ...]
    region: Region
    is_complement: bool = False
    description: str = ""

    @property
    def is_marker_gate(self) -> bool:
        return any(dimension.is_fluorescence for dimension in self.dimensions)

    def describe(self) -> str:
        if self.description:
            return self.description
        if isinstance(self.region, Rectangle):
            text = " and ".join(
                f"{'transformed ' if item.transform else ''}{item.label} from {low:.6g} to {high:.6g}"
                for item, (low, high) in zip(self.dimensions, self.region.bounds, strict=True)
            )
        else:
            text = f"{self.region.kind} on {' and '.join(dimension.label for dimension in self.dimensions)}"
        return f"outside {text}" if self.is_complement else text

    def compute_mask(self, events: EventTable, parent_mask: Mask, masks: Mapping[str, Mask]) -> Mask:
        indices: EventSelection = slice(None) if parent_mask.all() else np.flatnonzero(parent_mask)
        coordinates = [
            dimension.apply_transform(dimension.read_values(events, indices)) for dimension in self.dimensions
        ]
        mask = np.zeros(len(events), bool)
        mask[indices] = self.region.contains(coordinates) != self.is_complement
        return mask


class Operand(NamedTuple):
    """A reference to the population of another gate, or to its complement."""

    gate: str
    is_complement: bool = False


@dataclass(frozen=True, kw_only=True)
class BooleanGate(Gate):
    """Combines the populations of other gates. `not` selects the events that are in none of them."""

    operator: Literal["and", "or", "not"]
    operands: tuple[Operand, ...]

    @property
    def dependencies(self) -> tuple[str, ...]:
        return (*super().dependencies, *(operand.gate for operand in self.operands))

    @property
    def is_marker_gate(self) -> bool:
        return True

    def describe(self) -> str:
        terms = [f"not {gate}" if is_complement else gate for gate, is_complement in self.operands]
        return f"not ({' or '.join(terms)})" if self.operator == "not" else f" {self.operator} ".join(terms)

    def compute_mask(self, events: EventTable, parent_mask: Mask, masks: Mapping[str, Mask]) -> Mask:
        terms = [masks[gate] != is_complement for gate, is_complement in self.operands]
        combined = np.all(terms, axis=0) if self.operator == "and" else np.any(terms, axis=0)
        return np.asarray(parent_mask & (combined != (self.operator == "not")))
