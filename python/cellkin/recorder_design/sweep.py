"""Monte Carlo evaluation of designs: colonies are simulated, reconstructed and scored in chunks."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from cellkin import _core
from cellkin._util.arrays import FloatArray
from cellkin._util.executors import ExecutorLike, map_unordered
from cellkin._util.progress import ProgressCallback, ProgressTracker
from cellkin._util.resources import create_job
from cellkin.comparison.metrics import score_trees
from cellkin.io.run_directory import write_atomically
from cellkin.reconstruction.generations import resolve_generations
from cellkin.reconstruction.method import ReconstructionSettings
from cellkin.reconstruction.registry import METHOD_REGISTRY
from cellkin.reconstruction.run import reconstruct
from cellkin.reconstruction.sampler_settings import SamplerSettings
from cellkin.reconstruction.ties import score_tied_trees
from cellkin.simulate.experiment import Experiment, Simulation

_STATISTIC_NAMES = ("accuracy", "mean_depth", "marked_clades")


@dataclass(frozen=True)
class DesignPoint:
    """One experiment and the method that reconstructs it."""

    experiment: Experiment
    method: str
    # The number of synchronous divisions, or None for an asynchronous tree.
    generation_count: int | None
    # None selects the defaults of `reconstruct`.
    sampler: SamplerSettings | None = None


class _PowerSums(NamedTuple):
    """The count, sum and sum of squares of the finite values of each of `_STATISTIC_NAMES`."""

    counts: FloatArray
    sums: FloatArray
    squared_sums: FloatArray


@dataclass(frozen=True)
class DesignEvaluator:
    """The settings of a sweep. All points use one seed, so that common random numbers reduce the variance."""

    colony_count: int
    seed: int
    threads: int | None
    executor: ExecutorLike
    checkpoint_directory: Path | None

    def evaluate_points(self, points: Sequence[DesignPoint], tracker: ProgressTracker) -> pd.DataFrame:
        """Return one row of mean statistics per point. `tracker` counts completed colonies."""
        is_local = self.executor is None
        threads = self.threads if is_local else self.threads or 1
        # For each point, the result of each chunk by its first colony.
        results: list[dict[int, _PowerSums]] = [{} for _ in points]

        def iter_pending_tasks() -> Iterator[tuple[tuple[int, range], _EvaluationTask]]:
            for point_index, point in enumerate(points):
                for colony_indices in point.experiment.iter_chunks(self.colony_count):
                    path = self._get_checkpoint_path(point, colony_indices)
                    if path is not None and path.exists():
                        arrays = np.array(json.loads(path.read_bytes()))
                        results[point_index][colony_indices.start] = _PowerSums(*arrays)
                        tracker.skip(len(colony_indices))
                    else:
                        # A task on an executor cannot call the tracker, which advances when it completes.
                        task_tracker = tracker if is_local else None
                        task = _EvaluationTask(point, colony_indices, self.seed, threads, task_tracker)
                        yield (point_index, colony_indices), task

        completed_tasks = map_unordered(
            _EvaluationTask.compute_power_sums, iter_pending_tasks(), self.executor
        )
        for (point_index, colony_indices), power_sums in completed_tasks:
            results[point_index][colony_indices.start] = power_sums
            if (path := self._get_checkpoint_path(points[point_index], colony_indices)) is not None:
                write_atomically(path, json.dumps(np.array(power_sums).tolist()).encode())
            tracker(0 if is_local else len(colony_indices))
        # A fixed order of summation makes the result independent of the executor and of resumption.
        totals = np.zeros((len(_PowerSums._fields), len(points), len(_STATISTIC_NAMES)))
        for point_index, chunks in enumerate(results):
            for start in sorted(chunks):
                totals[:, point_index] += chunks[start]
        return _build_summary_table(_PowerSums(*totals))

    def _get_checkpoint_path(self, point: DesignPoint, colony_indices: range) -> Path | None:
        """Name a checkpoint by everything that determines it, so that another sweep cannot misread it."""
        if self.checkpoint_directory is None:
            return None
        method = [point.method, point.generation_count, repr(point.sampler), _core.__version__]
        key = [point.experiment.core_model, method, colony_indices.start, colony_indices.stop, self.seed]
        digest = hashlib.sha256(json.dumps(key).encode()).hexdigest()
        return self.checkpoint_directory / f"{digest}.json"


def _build_summary_table(totals: _PowerSums) -> pd.DataFrame:
    with np.errstate(divide="ignore", invalid="ignore"):
        means = totals.sums / totals.counts
        variances = np.maximum(totals.squared_sums / totals.counts - means**2, 0)
        standard_errors = np.sqrt(variances / (totals.counts - 1))
    table = pd.DataFrame(means, columns=list(_STATISTIC_NAMES))
    table.insert(1, "standard_error", standard_errors[:, _STATISTIC_NAMES.index("accuracy")])
    return table


@dataclass(frozen=True)
class _EvaluationTask:
    """One chunk of the colonies of one design point."""

    point: DesignPoint
    colony_indices: range
    seed: int
    threads: int | None
    tracker: ProgressTracker | None

    def compute_power_sums(self) -> _PowerSums:
        simulation = self.point.experiment.simulate_colonies(self.colony_indices, self.seed, self.threads)
        reported_fraction = 0.0

        def report_progress(fraction: float) -> None:
            nonlocal reported_fraction
            if self.tracker is not None:
                self.tracker((fraction - reported_fraction) * len(self.colony_indices))
            reported_fraction = fraction

        scores = self._score_reconstructions(simulation, report_progress)
        report_progress(1)
        is_asynchronous = self.point.generation_count is None
        accuracies = (
            1 - scores["unrooted_rf_normalized"] if is_asynchronous else scores["relationship_accuracy"]
        )
        statistics = np.column_stack([accuracies, simulation.colonies[["depth", "marked_clades"]]])
        return _PowerSums(
            counts=np.isfinite(statistics).sum(axis=0, dtype=float),
            sums=np.nansum(statistics, axis=0),
            squared_sums=np.nansum(statistics**2, axis=0),
        )

    def _score_reconstructions(self, simulation: Simulation, progress: ProgressCallback) -> pd.DataFrame:
        recording = simulation.recording
        if METHOD_REGISTRY[self.point.method].has_ties:
            generation_counts = resolve_generations(recording, self.point.generation_count)
            settings = ReconstructionSettings(self.point.method, self.seed, bootstrap=0)
            job = create_job(self.threads, lambda completed_count: progress(completed_count / len(recording)))
            return score_tied_trees(recording, generation_counts, settings, simulation.trees, job)
        reconstruction = reconstruct(
            recording,
            method=self.point.method,
            generations=self.point.generation_count,
            bootstrap=0,
            sampler=self.point.sampler,
            seed=self.seed,
            threads=self.threads,
            progress=progress,
        )
        return score_trees(reconstruction.trees, simulation.trees, threads=self.threads)
