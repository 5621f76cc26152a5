"""The validated options of reading and gating the tubes of an experiment."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cellkin._util.formatting import format_list
from cellkin._util.paths import PathLike, as_path
from cellkin._util.validation import validate_bool, validate_instance, validate_names
from cellkin.cytometry.event_table import SpilloverLike
from cellkin.cytometry.gate_files.reader import read_gates
from cellkin.cytometry.gates import GateBounds
from cellkin.cytometry.ranges import parse_range_gates
from cellkin.cytometry.strategy import GatingStrategy
from cellkin.errors import InputError

_MAX_LISTED_GATES = 40


@dataclass(frozen=True, kw_only=True)
class GatingSettings:
    """The options of `gate_tubes`.

    Attributes
    ----------
    gates
        Ranges as ``{channel: (minimum, maximum)}``, the path of a gate file, or a `GatingStrategy`.
    ranges
        Ranges to apply in addition to `gates`.
    populations
        The gates of the gate file to analyze. They may be omitted if the file has one terminal gate.
    auto_gate
        Whether to apply the automatic gates first. The default is to apply them unless there is a gate file.
    viability_channel
        The channel in which dead cells are bright, for the automatic gates.
    compensate
        Whether to apply a spillover matrix.
    spillover
        A matrix, or its path, to use in place of those of the gate file and the FCS files.
    single_stains
        Mapping from channel to single-stain control, from which to compute that matrix.
    linear
        Whether to assume a linear scale for a table whose values resemble channel numbers.
    """

    gates: GateBounds | PathLike | GatingStrategy | None = None
    ranges: GateBounds | None = None
    populations: Sequence[str] = ()
    auto_gate: bool | None = None
    viability_channel: str | None = None
    compensate: bool = True
    spillover: SpilloverLike = None
    single_stains: Mapping[str, PathLike] | None = None
    linear: bool = False

    def __post_init__(self) -> None:
        validate_bool("compensate", self.compensate)
        validate_bool("linear", self.linear)
        if self.auto_gate is not None:
            validate_bool("auto_gate", self.auto_gate)
        self.range_strategy  # noqa: B018  (validates the ranges)
        if self._requested_populations and not self.has_gate_file:
            raise InputError(
                f"populations (--population) requires a gate file (--gates); "
                f"got {format_list(self._requested_populations)}"
            )
        if self.viability_channel is not None:
            validate_instance("viability_channel", self.viability_channel, str)
            if not self.is_auto_gated:
                raise InputError(
                    "viability_channel (--viability) is an option of the automatic gates, which are off; "
                    "pass auto_gate=True (--auto-gate), or omit it"
                )
        if self.single_stains is not None:
            if not isinstance(self.single_stains, Mapping):
                raise InputError("single_stains must map channels to files, as in {'PE-A': 'pe.fcs', ...}")
            if self.spillover is not None or not self.compensate:
                raise InputError(
                    "single_stains (--single-stain) cannot be combined with spillover (--spillover) or "
                    "compensate=False (--no-compensate); omit one"
                )

    @property
    def has_gate_file(self) -> bool:
        return isinstance(self.gates, str | os.PathLike | GatingStrategy)

    @property
    def is_auto_gated(self) -> bool:
        return not self.has_gate_file if self.auto_gate is None else self.auto_gate

    @property
    def input_files(self) -> list[Path]:
        """The gate file, the matrix and the single-stain controls."""
        candidates = [self.gates, self.spillover, *(self.single_stains or {}).values()]
        return [as_path(item) for item in candidates if isinstance(item, str | os.PathLike)]

    @cached_property
    def range_strategy(self) -> GatingStrategy:
        """The ranges of `gates` and `ranges`, nested in that order."""
        gates = None if isinstance(self.gates, str | os.PathLike | GatingStrategy) else self.gates
        for bounds in (gates, self.ranges):
            parse_range_gates(bounds)
        if repeated := sorted((gates or {}).keys() & (self.ranges or {}).keys()):
            raise InputError(f"gates and ranges both have a range for {format_list(repeated)}; omit one")
        return GatingStrategy.from_sequence(parse_range_gates({**(gates or {}), **(self.ranges or {})}))

    @cached_property
    def file_strategy(self) -> GatingStrategy | None:
        """The gates of the gate file, or None."""
        if isinstance(self.gates, str | os.PathLike):
            return read_gates(self.gates)
        return self.gates if isinstance(self.gates, GatingStrategy) else None

    def resolve_populations(self) -> tuple[str, ...]:
        """Return the populations to analyze, after checking that the gate file has them, or ``("",)``."""
        if (strategy := self.file_strategy) is None:
            return ("",)
        variants = [variant for variant in strategy.variants if variant.gates]
        for population in self._requested_populations:
            errors = []
            for variant in variants:
                try:
                    variant.find_gate(population)
                except InputError as error:
                    errors.append(error)
            if errors and len(errors) == len(variants):
                raise errors[0]
        if self._requested_populations:
            return self._requested_populations
        used = {name for variant in variants for gate in variant.gates for name in gate.dependencies}
        terminal_names = tuple(name for name in strategy.gate_names if name not in used)
        if len(terminal_names) > 1:
            raise InputError(
                f"{strategy.origin} has {len(terminal_names)} terminal gates; pass populations "
                f"(--population) with one or more of {format_list(strategy.gate_names, _MAX_LISTED_GATES)}"
            )
        return terminal_names or ("",)

    @property
    def _requested_populations(self) -> tuple[str, ...]:
        names = [] if self.populations is None else validate_names("populations", self.populations)
        return tuple(dict.fromkeys(names))
