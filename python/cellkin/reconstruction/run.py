"""`reconstruct`, the entry point for a recording in memory."""

from collections.abc import Mapping
from typing import Any, Literal

from cellkin._util.executors import ExecutorLike
from cellkin._util.paths import PathLike
from cellkin._util.progress import ProgressCallback, ProgressTracker
from cellkin._util.resources import create_job
from cellkin._util.validation import validate_choice
from cellkin.errors import InputError
from cellkin.io.recordings import as_recording
from cellkin.reconstruction.chunks import (
    build_failure_error,
    build_failure_table,
    concat_chunk_results,
    split_into_chunks,
)
from cellkin.reconstruction.generations import GenerationsLike, parse_generation_rule
from cellkin.reconstruction.parsimony import CostsLike
from cellkin.reconstruction.plan import ReconstructionPlan, TopologyLike
from cellkin.reconstruction.result import Reconstruction
from cellkin.reconstruction.sampler_settings import SamplerSettings
from cellkin.reconstruction.scheduling import ChunkScheduler
from cellkin.recording import Recording
from cellkin.site_models.model import Model
from cellkin.site_models.priors import PriorsLike


def reconstruct(
    recording: Recording | Any,
    *,
    method: str = "auto",
    generations: GenerationsLike = None,
    seed: int = 0,
    threads: int | None = None,
    executor: ExecutorLike = None,
    binary: bool = False,
    bootstrap: int | None = None,
    metric: str | None = None,
    costs: CostsLike | PathLike = None,
    model: Model | PathLike | None = None,
    priors: PriorsLike | None = None,
    fixed: Mapping[str, float] | None = None,
    site_model: str | None = None,
    sampler: SamplerSettings | None = None,
    topology: TopologyLike | None = None,
    errors: Literal["raise", "list"] = "raise",
    progress: ProgressCallback | None = None,
) -> Reconstruction:
    """Reconstruct the lineage tree of every colony.

    Parameters
    ----------
    recording
        `Counts` or `Characters` of one or more colonies, or an AnnData or TreeData with a recording.
    method
        ``"posterior"`` (which ``"auto"`` selects), ``"nj"``, ``"upgma"``, ``"pairing"``,
        ``"least-squares"`` or ``"parsimony"``.
    generations
        The number of divisions, if they were synchronous: one integer for all colonies, or one per colony
        as a mapping or list. Every leaf is then at that depth, and a single-child node marks a missing cell.
    seed
        Random seed. The result is independent of `threads`, `executor` and the row order.
    threads
        Number of threads. The default is the cores allocated to this process, or one per task with an
        `executor`.
    executor
        A `concurrent.futures.Executor` or a Dask client on which to run the chunks of colonies, and the
        subproblems of a large colony.
    binary
        Whether to resolve every polytomy, even without support from the data.
    bootstrap
        Number of bootstrap replicates, for methods other than the posterior. By default only colonies of
        up to 200 cells are bootstrapped. 0 disables the bootstrap.
    metric
        The distance between cells, for the distance methods. See `distances`.
    costs
        The costs of state changes, for parsimony. See `parsimony_score`.
    model
        For the posterior: the `model` of an earlier run, or the path of its JSON file. By default the
        model is estimated from `recording`.
    priors
        For the posterior: the frequency of each edit outcome, as a table, a file or a nested mapping, or
        ``"estimate"`` for those of `estimate_priors`.
    fixed
        For the posterior: model parameters to fix at the given values during estimation.
    site_model
        For the posterior: ``"characters"``, ``"deletions"``, ``"tapes"`` or ``"counts"``. By default it is
        detected from `recording`. The result's ``model.site_model`` names the one that was used.
    sampler
        For the posterior: the MCMC settings. By default they depend on the size of each colony.
    topology
        For the posterior, without `generations`: trees from another tool, as a mapping from colony to `Tree`,
        a single `Tree` or a file. Their clades are kept, and get node times and support. Each tree must have
        every cell of its colony; other leaves are counted in the column `ignored_leaves`.
    errors
        What to do if a colony cannot be reconstructed: ``"raise"``, or ``"list"`` it in the result's
        `failures` and continue.
    progress
        A function that is called periodically with the completed fraction.

    Returns
    -------
    Reconstruction
        The trees, a table with one row per colony, and the failures.

    Raises
    ------
    InputError
        If an option is invalid or does not apply to `method`, if every colony fails, or if any colony
        fails and `errors` is ``"raise"``.

    Examples
    --------
    >>> recording = ck.Characters([[1, 1, 0], [1, 2, 0], [2, 0, 1], [2, 0, 2]])
    >>> result = ck.reconstruct(recording, method="nj", generations=2, bootstrap=0)
    >>> result
    <Reconstruction: 1 colony by nj>
    >>> ck.robinson_foulds(result.trees["colony"], ck.Tree.from_newick("((0,1),(2,3));"))
    0
    """
    recording = as_recording(recording)
    if not len(recording):
        raise InputError("recording has no colonies; select at least one")
    is_failure_fatal = validate_choice("errors", errors, ("raise", "list")) == "raise"
    plan = ReconstructionPlan.from_options(
        method=method,
        generations=parse_generation_rule(generations, recording),
        seed=seed,
        bootstrap=bootstrap,
        binary=binary,
        metric=metric,
        costs=costs,
        model=model,
        priors=priors,
        fixed=fixed,
        site_model=site_model,
        sampler=sampler,
        topology=topology,
    )
    cell_count = int(recording.offsets[-1])
    plan = plan.adapt_to_input(recording.colonies, cell_count)
    estimation_work = plan.count_estimation_work(cell_count)
    tracker = ProgressTracker(estimation_work + cell_count, progress)
    report_estimation = tracker.create_phase(estimation_work)
    settings = plan.complete_settings(recording, create_job(threads, report_estimation))
    report_estimation(1)
    scheduler = ChunkScheduler(cell_count, threads, executor, tracker)
    chunks = split_into_chunks(recording, plan.generations, settings)
    results = {}
    for chunk_index, result in scheduler.reconstruct_chunks(enumerate(chunks)):
        results[chunk_index] = result
        if is_failure_fatal and result.failures:
            raise build_failure_error(result.failures)
    merged = concat_chunk_results([results[index] for index in sorted(results)], settings.method)
    if not merged.trees:
        raise build_failure_error(merged.failures)
    failure_table = build_failure_table(merged.failures)
    tables = merged.tables.to_field_values()
    return Reconstruction(merged.trees, merged.colony_table, failure_table, recording, settings, **tables)
