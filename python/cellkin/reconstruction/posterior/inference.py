"""Inference under a given model: summary trees, draws from the posterior, and ancestral states."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from cellkin import _core
from cellkin._util.arrays import FloatArray
from cellkin._util.validation import validate_integer
from cellkin.errors import InputError, ResourceLimitError
from cellkin.reconstruction.method import ChunkEstimates, ReconstructionSettings, is_enumerated
from cellkin.reconstruction.posterior_tables import PosteriorTables, select_stored_draws
from cellkin.recording import Characters, GenerationCounts, Recording, to_core_batch
from cellkin.site_models.model import Model, get_time_unit, to_core_model
from cellkin.tree import Tree, Trees, TreeSamples, to_core_forest

MAX_DRAWS = 100_000
# The limit on the leaves of all trees that one call draws. Each takes about 100 bytes.
MAX_DRAWN_CELLS = 100_000_000
# The number of balanced trees of 8 cells, which is the most that an enumerated colony has.
_MAX_ENUMERATED_TREES = 315


@dataclass(frozen=True, eq=False)
class SamplerStatistics:
    """The diagnostics of one colony's Markov chains.

    Attributes
    ----------
    disagreement
        The ``chain_disagreement`` of ``colonies.csv``.
    has_converged
        Whether `disagreement` is below the sampler's `max_disagreement`.
    sweep_count
        The sweeps of each chain, burn-in included.
    acceptance_rates
        For each kind of move, the fraction of its proposals after burn-in that were accepted, or NaN if there
        were none. A regraft counts as accepted if it changes the topology.
    log_likelihoods
        Chains by retained trees: the log-likelihood after the tree moves of that sweep, up to a constant.
    """

    disagreement: float
    has_converged: bool
    sweep_count: int
    acceptance_rates: Mapping[str, float]
    log_likelihoods: FloatArray


@dataclass(frozen=True, eq=False)
class PosteriorDraws:
    """The output of `run_sampler`.

    Attributes
    ----------
    samples
        The distinct trees of each colony, with their weights.
    statistics
        The diagnostics of each colony whose chains were run.
    """

    samples: TreeSamples
    statistics: Mapping[str, SamplerStatistics]


def reconstruct_posterior(
    recording: Recording, generations: GenerationCounts, settings: ReconstructionSettings, job: _core.Job
) -> ChunkEstimates:
    """Find each colony's tree of least expected error, with posterior probabilities as clade support."""
    estimates, columns = _core.posterior.estimate_trees(
        to_core_batch(recording, generations),
        _describe_posterior(recording, generations, settings),
        settings.binary,
        settings.max_stored_draws,
        job,
    )
    tables = PosteriorTables.from_core(recording, columns)
    return ChunkEstimates(estimates, get_time_unit(generations), "posterior", tables)


def run_sampler(
    recording: Recording,
    generations: GenerationCounts,
    settings: ReconstructionSettings,
    job: _core.Job,
    *,
    draws: int,
    stored_draws: pa.Table | None = None,
) -> PosteriorDraws:
    """Draw `draws` trees from each colony's posterior, and return them with the sampler's diagnostics.

    The chains of a colony are not run if `stored_draws` holds enough of its draws.
    """
    draws = validate_integer("draws", draws, 1, MAX_DRAWS)
    max_tree_count = min(draws, _MAX_ENUMERATED_TREES) if is_enumerated(generations) else draws
    if (cell_count := max_tree_count * int(recording.offsets[-1])) > MAX_DRAWN_CELLS:
        raise ResourceLimitError(
            f"with draws={draws:,}, the trees would hold {cell_count:,} cells, and the limit is "
            f"{MAX_DRAWN_CELLS:,}; request fewer draws or colonies"
        )
    colonies = recording.colonies
    encoded_draws = {}
    if stored_draws is not None:
        colony_indices = {colony: index for index, colony in enumerate(colonies)}
        rows = select_stored_draws(stored_draws, colonies).to_pylist()
        encoded_draws = {colony_indices[row["colony"]]: row["draws"] for row in rows}
    posterior = _describe_posterior(recording, generations, settings)
    output = _core.posterior.sample_trees(
        to_core_batch(recording, generations), posterior, draws, encoded_draws, job
    )
    offsets = np.concatenate([[0], np.cumsum(output["tree_counts"])])
    statistics = {
        colony: SamplerStatistics(
            disagreement=fields["disagreement"],
            has_converged=fields["has_converged"],
            sweep_count=fields["sweep_count"],
            acceptance_rates=fields["acceptance_rates"],
            log_likelihoods=np.array(fields["log_likelihoods"]),
        )
        for colony, fields in zip(colonies, output["statistics"], strict=True)
        if fields is not None
    }
    samples = TreeSamples(colonies, offsets, output["forest"], output["weights"], get_time_unit(generations))
    return PosteriorDraws(samples, statistics)


def sample_trees(
    recording: Recording,
    generations: GenerationCounts,
    settings: ReconstructionSettings,
    job: _core.Job,
    *,
    draws: int,
    stored_draws: pa.Table | None = None,
) -> TreeSamples:
    """Draw `draws` trees from each colony's posterior. Repeated trees are merged into weights."""
    return run_sampler(recording, generations, settings, job, draws=draws, stored_draws=stored_draws).samples


def create_subproblem_worker(
    recording: Recording, settings: ReconstructionSettings, job: _core.Job
) -> _core.posterior.SubproblemWorker:
    """Prepare to solve the subproblems of the only colony of `recording`."""
    posterior = _describe_posterior(recording, None, settings)
    return _core.posterior.create_subproblem_worker(to_core_batch(recording, None), posterior, job)


def infer_ancestral_states(
    recording: Recording,
    trees: Mapping[str, Tree],
    generations: GenerationCounts,
    settings: ReconstructionSettings,
    job: _core.Job,
) -> pd.DataFrame:
    """Infer the most probable state of each ancestor at each site.

    The columns are ``colony, node, site, state, probability``.
    ``node`` is the ancestor's index in its tree. For counts, ``state`` is the number of collapsed
    integrations. For characters, -1 denotes an edit that no cell shows. A recording with allele names
    adds the column ``allele``.
    """
    selected_trees = Trees.from_mapping(trees).select(recording.colonies)
    is_timed = selected_trees.unit in ("generations", "time", "fraction")
    model = _convert_model(recording, generations, settings)
    columns = _core.posterior.infer_ancestral_states(
        to_core_batch(recording, generations), model, to_core_forest(selected_trees), is_timed, job
    )
    colony_indices = np.repeat(np.arange(len(recording)), columns["row_counts"])
    table = pd.DataFrame(
        {
            "colony": pd.Categorical.from_codes(colony_indices, pd.Index(recording.colonies)),
            "node": columns["nodes"].astype(np.int64),
            "site": pd.Categorical.from_codes(columns["site_indices"], pd.Index(recording.sites)),
            "state": columns["states"],
            "probability": columns["probabilities"],
        }
    )
    if isinstance(recording, Characters) and recording.layout.alleles:
        table["allele"] = recording.get_allele_names(columns["site_indices"], columns["states"])
    return table


def _describe_posterior(
    recording: Recording, generations: GenerationCounts, settings: ReconstructionSettings
) -> _core.posterior._Posterior:
    topology = settings.topology
    return {
        "model": _convert_model(recording, generations, settings),
        "sampler": settings.sampler,
        "topologies": None if topology is None else to_core_forest(topology.select(recording.colonies)),
        "seed": settings.seed,
    }


def _convert_model(
    recording: Recording, generations: GenerationCounts, settings: ReconstructionSettings
) -> _core.posterior._Model:
    if not isinstance(settings.model, Model):
        raise InputError(
            f"model must be a Model or the path of a model.json; got {type(settings.model).__name__}"
        )
    return to_core_model(settings.model, recording, generations)
