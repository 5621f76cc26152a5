"""One descriptor per reconstruction method. Option validation and help text are generated from them.

`cellkin --help` imports this module, so it must not import NumPy, pandas or the methods themselves.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Literal

from cellkin._util.validation import validate_choice
from cellkin.errors import InputError

if TYPE_CHECKING:
    from cellkin.reconstruction.method import Estimator, ReconstructionSettings
    from cellkin.recording import GenerationCounts

type ColumnType = Literal["float64", "Int64", "boolean"]

# Cells per chunk. Each size is about one second of work: short enough to balance the load and to repeat
# after an interruption, and long enough that scheduling costs are negligible.
FAST_CHUNK_SIZE = 65_536
BOOTSTRAP_CHUNK_SIZE = 4_096
MCMC_CHUNK_SIZE = 64


def _get_bootstrap_chunk_size(settings: ReconstructionSettings, _: GenerationCounts) -> int:
    return FAST_CHUNK_SIZE if settings.bootstrap == 0 else BOOTSTRAP_CHUNK_SIZE


def _get_posterior_chunk_size(_: ReconstructionSettings, generations: GenerationCounts) -> int:
    from cellkin.reconstruction.method import is_enumerated

    return FAST_CHUNK_SIZE if is_enumerated(generations) else MCMC_CHUNK_SIZE


@dataclass(frozen=True, kw_only=True)
class MethodDescriptor:
    """What the rest of the package needs to know about one reconstruction method.

    Attributes
    ----------
    name
        The value of the `method` option.
    description
        A noun phrase for the help text.
    estimator_path
        The method's `Estimator`, as ``module:function``.
    supported_options
        The method-specific options that it accepts. `generations`, `binary` and `seed` apply to all methods.
    get_chunk_size
        Returns the number of cells per chunk.
    output_columns
        The dtype of each column that the method can add to `colonies.csv`.
    has_ties
        Whether a colony can have several optimal trees, over which its scores are averaged.
    requires_model
        Whether a model must be given or estimated before any colony is reconstructed.
    """

    name: str
    description: str
    estimator_path: str
    supported_options: frozenset[str]
    get_chunk_size: Callable[[ReconstructionSettings, GenerationCounts], int] = _get_bootstrap_chunk_size
    output_columns: Mapping[str, ColumnType] = field(default_factory=dict)
    has_ties: bool = False
    requires_model: bool = False

    def load_estimator(self) -> Estimator:
        estimator: Estimator = resolve_name(self.estimator_path)
        return estimator

    def validate_options(self, options: Iterable[str]) -> None:
        """Raise for the first of the given method-specific `options` that this method does not accept."""
        for option in options:
            if option not in self.supported_options:
                raise InputError(
                    f"{option} does not apply to method {self.name!r}; "
                    f"omit it, or set method to {format_supporting_methods(option)}"
                )


_DISTANCE_OPTIONS = frozenset({"bootstrap", "metric"})
_TIE_COLUMNS: Mapping[str, ColumnType] = {"ties": "Int64", "exhaustive": "boolean"}
_DESCRIPTORS = (
    MethodDescriptor(
        name="nj",
        description="neighbor joining",
        estimator_path="cellkin.reconstruction.distance_methods:reconstruct_nj",
        supported_options=_DISTANCE_OPTIONS,
    ),
    MethodDescriptor(
        name="upgma",
        description="average linkage",
        estimator_path="cellkin.reconstruction.distance_methods:reconstruct_upgma",
        supported_options=_DISTANCE_OPTIONS,
    ),
    MethodDescriptor(
        name="pairing",
        description="greedy pairing per generation",
        estimator_path="cellkin.reconstruction.distance_methods:reconstruct_pairing",
        supported_options=_DISTANCE_OPTIONS,
    ),
    MethodDescriptor(
        name="least-squares",
        description="best-fitting synchronous tree",
        estimator_path="cellkin.reconstruction.least_squares:reconstruct_least_squares",
        supported_options=_DISTANCE_OPTIONS,
        output_columns={"squared_error": "float64", **_TIE_COLUMNS},
        has_ties=True,
    ),
    MethodDescriptor(
        name="parsimony",
        description="maximum parsimony",
        estimator_path="cellkin.reconstruction.parsimony:reconstruct_parsimony",
        supported_options=frozenset({"bootstrap", "costs"}),
        output_columns={"parsimony": "float64", **_TIE_COLUMNS},
        has_ties=True,
    ),
    MethodDescriptor(
        name="posterior",
        description="Bayesian inference",
        estimator_path="cellkin.reconstruction.posterior:reconstruct_posterior",
        supported_options=frozenset(
            {"model", "priors", "fixed", "site_model", "sampler", "topology", "samples", "ancestors"}
        ),
        get_chunk_size=_get_posterior_chunk_size,
        output_columns={
            "converged": "boolean",
            "chain_disagreement": "float64",
            "sweeps": "Int64",
            "log_likelihood": "float64",
            "parsimony": "float64",
            "ignored_leaves": "Int64",
        },
        requires_model=True,
    ),
)

METHOD_REGISTRY: Mapping[str, MethodDescriptor] = {method.name: method for method in _DESCRIPTORS}
# The method that "auto" selects.
DEFAULT_METHOD = "posterior"
METHOD_NAMES = ("auto", *METHOD_REGISTRY)


def resolve_method(name: object) -> MethodDescriptor:
    """Validate the `method` option, and return the descriptor that it selects."""
    choice = validate_choice("method", name, METHOD_NAMES)
    return METHOD_REGISTRY[DEFAULT_METHOD if choice == "auto" else choice]


def format_method_help() -> str:
    descriptions = (f"{method.name} ({method.description})" for method in METHOD_REGISTRY.values())
    return f"Reconstruction method: {_join_alternatives(descriptions)}. auto selects {DEFAULT_METHOD}."


def format_supporting_methods(option: str) -> str:
    """List the methods that accept `option`, as in "nj, upgma or pairing"."""
    return _join_alternatives(
        method.name for method in METHOD_REGISTRY.values() if option in method.supported_options
    )


def _join_alternatives(alternatives: Iterable[str]) -> str:
    *leading, last = alternatives
    return f"{', '.join(leading)} or {last}" if leading else last
