"""The interface of a reconstruction method: its settings, its signature and its output."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from cellkin import _core
from cellkin.io.storage import Record
from cellkin.reconstruction.posterior_tables import PosteriorTables
from cellkin.reconstruction.sampler_settings import SamplerSettings
from cellkin.recording import GenerationCounts, Recording
from cellkin.tree import LengthUnit, Trees


@dataclass(frozen=True)
class ReconstructionSettings(Record, kind="reconstruction.settings"):
    """The validated settings that, together with a colony's own data, determine its result.

    Attributes
    ----------
    method
        A key of `METHOD_REGISTRY`.
    seed
        The seed of all random draws and tie-breaking.
    bootstrap
        The number of bootstrap replicates. If None, the method chooses it from the colony's size.
    binary
        Whether every polytomy is resolved.
    metric
        The distance between cells. If None, the default for the type of recording.
    costs
        The parsimony costs: None for irreversible edits, ``"fitch"``, or a square matrix.
    model
        The posterior's `Model`, once it is given or estimated.
    sampler
        The posterior's MCMC settings. If None, the defaults.
    topology
        The trees whose clades the posterior must keep, by colony.
    max_stored_draws
        The number of posterior draws per colony that the run stores at most. It affects no result.
    """

    method: str
    seed: int = 0
    bootstrap: int | None = None
    binary: bool = False
    metric: str | None = None
    costs: str | tuple[tuple[float, ...], ...] | None = None
    model: Record | None = None
    sampler: SamplerSettings | None = None
    topology: Trees | None = None
    max_stored_draws: int = field(default=0, compare=False)


@dataclass(frozen=True)
class ChunkEstimates:
    """The output of a method for one chunk of colonies.

    Attributes
    ----------
    raw
        The trees, the per-colony statistics and the failures, as Rust returns them.
    unit
        The unit of the branch lengths.
    confidence_kind
        How clade support and confidence were computed.
    tables
        The further results of the posterior.
    """

    raw: _core._Estimates
    unit: LengthUnit
    confidence_kind: Literal["bootstrap", "posterior"]
    tables: PosteriorTables = field(default_factory=PosteriorTables)


type Estimator = Callable[[Recording, GenerationCounts, ReconstructionSettings, _core.Job], ChunkEstimates]


def is_enumerated(generations: GenerationCounts) -> bool:
    """Return whether every colony has few enough generations for the posterior to enumerate its trees."""
    max_generations = _core.posterior.MAX_EXACT_GENERATIONS
    return generations is not None and bool(generations.max(initial=0) <= max_generations)
