"""Reconstruction from input files to an output directory, in bounded memory and with resumption.

The input is read once, validated, and stored as the run's recording. Its chunks are then reconstructed into
checkpoints, which are concatenated in input order into the result files.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from cellkin._util.executors import ExecutorLike
from cellkin._util.progress import ProgressCallback, ProgressTracker
from cellkin._util.resources import create_job
from cellkin.io.chunk_validation import UngroupedRowsError
from cellkin.io.recordings import RecordingFiles
from cellkin.io.results import ResultWriter
from cellkin.io.run_directory import RunDirectory, write_atomically
from cellkin.io.site_tables import write_site_tables
from cellkin.io.storage import ChunkStream, store_value
from cellkin.io.stored_recording import iter_stored_recordings
from cellkin.pipeline.checkpoints import CheckpointStore
from cellkin.pipeline.posterior_outputs import build_ancestor_table, iter_sample_tables
from cellkin.pipeline.scoring import ComparisonBuilder
from cellkin.pipeline.summary import RunSummary
from cellkin.reconstruction.chunks import (
    Chunk,
    ChunkResult,
    build_failure_error,
    build_failure_table,
    normalize_colony_table,
    split_into_chunks,
)
from cellkin.reconstruction.generations import resolve_generations
from cellkin.reconstruction.method import ReconstructionSettings
from cellkin.reconstruction.plan import ReconstructionPlan
from cellkin.reconstruction.posterior_tables import PosteriorTables
from cellkin.reconstruction.result import Reconstruction
from cellkin.reconstruction.scheduling import ChunkScheduler
from cellkin.recording import Recording
from cellkin.site_models.model import Model, describe_site_model
from cellkin.tree import Trees

# Small files are concatenated into blocks of this many cells, so that each does not become its own chunk.
_MIN_BLOCK_CELL_COUNT = 16_384
_MODEL_FILE_NAME = "model.json"
_OUTPUT_FILE_NAMES = ("trees.nwk", "colonies.csv", "failures.csv", "report.html")
_POSTERIOR_FILE_NAMES = (_MODEL_FILE_NAME, "clades.csv", "cells.csv", "draws.arrow")


@dataclass
class _InputScan:
    """What one pass over the input collects."""

    cell_count: int = 0
    has_site_tables: bool = False
    # The colonies from which to estimate the model, if one is missing.
    estimation_sample: Recording | None = None
    # Collected only if there are true trees or a topology to match them with.
    colonies: list[str] = field(default_factory=list)


class ReconstructionPipeline:
    """Reconstructs the colonies in `files` according to `plan`, and stages the results in `run_directory`."""

    def __init__(
        self,
        files: RecordingFiles,
        plan: ReconstructionPlan,
        run_directory: RunDirectory,
        *,
        truth: Trees | None = None,
        threads: int | None = None,
        executor: ExecutorLike = None,
    ) -> None:
        self._files = files
        self._plan = plan
        self._run_directory = run_directory
        self._truth = truth
        self._threads = threads
        self._executor = executor
        self._writer = ResultWriter(Reconstruction, run_directory)
        self._checkpoints = CheckpointStore(run_directory.checkpoint_directory)

    def run(self, progress: ProgressCallback | None = None) -> RunSummary:
        """Run every stage, skipping the work that an interrupted run has checkpointed."""
        # Raises before any work is done if an output would replace another file.
        for name in self._iter_output_file_names():
            self._run_directory.get_staging_path(name)
        scan = self._scan_input()
        if scan.has_site_tables:
            write_site_tables(self._iter_stored_blocks(), self._run_directory)
        self._plan = self._plan.adapt_to_input(scan.colonies, scan.cell_count)
        scorer = ComparisonBuilder(scan.colonies, self._truth, self._threads) if self._truth else None
        tracker = ProgressTracker(
            self._plan.count_estimation_work(scan.cell_count) + scan.cell_count, progress
        )
        settings = self._complete_settings(scan, tracker)
        self._reconstruct_pending_chunks(settings, scan.cell_count, tracker)
        descriptions = list(self._files.descriptions)
        if scan.estimation_sample is not None:
            descriptions[:0] = self._plan.describe_priors(scan.estimation_sample)
        if isinstance(settings.model, Model):
            descriptions.append(describe_site_model(settings.model))
        summary = self._write_result(settings, scorer, descriptions)
        if isinstance(settings.model, Model):
            self._run_directory.write_file(_MODEL_FILE_NAME, settings.model.to_json())
            self._write_posterior_tables(settings)
        return summary

    def _iter_output_file_names(self) -> Iterator[str]:
        yield from _OUTPUT_FILE_NAMES
        if self._plan.is_model_missing or self._plan.settings.model is not None:
            yield from _POSTERIOR_FILE_NAMES
        if self._plan.draw_count:
            yield "samples.csv"
        if self._plan.writes_ancestors:
            yield "ancestors.csv"
        if self._truth:
            yield from ("scores.csv", "unmatched.csv")

    def _scan_input(self) -> _InputScan:
        """Validate the whole input, and store it as the run's recording."""
        while True:
            scan = _InputScan()
            try:
                self._writer.write_chunks("recording", self._iter_input_blocks(scan))
            except UngroupedRowsError:
                continue  # The next pass reads that file as a single block.
            return scan

    def _iter_input_blocks(self, scan: _InputScan) -> Iterator[Recording]:
        for block in _coalesce_blocks(self._files.iter_chunks()):
            resolve_generations(block, self._plan.generations)  # Raises if a colony has no value.
            scan.has_site_tables |= bool(block.layout.cassettes or block.layout.alleles)
            scan.cell_count += int(block.offsets[-1])
            if self._truth or self._plan.settings.topology is not None:
                scan.colonies.extend(block.colonies)
            if self._plan.is_model_missing:
                scan.estimation_sample = self._merge_estimation_sample(scan.estimation_sample, block)
            yield block

    def _merge_estimation_sample(self, sample: Recording | None, block: Recording) -> Recording | None:
        parts = [part for part in (sample, self._plan.select_estimation_sample(block)) if part]
        return self._plan.select_estimation_sample(Recording.concat(parts)) if parts else None

    def _complete_settings(self, scan: _InputScan, tracker: ProgressTracker) -> ReconstructionSettings:
        """Return the settings with their model, which is estimated once and then checkpointed."""
        if scan.estimation_sample is None:
            return self._plan.settings
        model_path = self._run_directory.checkpoint_directory / _MODEL_FILE_NAME
        estimation_work = self._plan.count_estimation_work(scan.cell_count)
        if model_path.exists():
            tracker.skip(estimation_work)
        else:
            report_estimation = tracker.create_phase(estimation_work)
            model = self._plan.estimate_model(
                scan.estimation_sample, create_job(self._threads, report_estimation)
            )
            report_estimation(1)
            write_atomically(model_path, model.to_json().encode())
        return replace(self._plan.settings, model=Model.load(model_path))

    def _iter_stored_blocks(self) -> Iterator[Recording]:
        return iter_stored_recordings(self._writer.get_staging_path("recording"))

    def _iter_chunks(self, settings: ReconstructionSettings) -> Iterator[Chunk]:
        for block in self._iter_stored_blocks():
            yield from split_into_chunks(block, self._plan.generations, settings)

    def _reconstruct_pending_chunks(
        self, settings: ReconstructionSettings, cell_count: int, tracker: ProgressTracker
    ) -> None:
        def iter_pending_chunks() -> Iterator[tuple[int, Chunk]]:
            for chunk_index, chunk in enumerate(self._iter_chunks(settings)):
                if chunk_index in self._checkpoints:
                    tracker.skip(chunk.cell_count)
                else:
                    yield chunk_index, chunk

        directory = self._run_directory.checkpoint_directory
        scheduler = ChunkScheduler(cell_count, self._threads, self._executor, tracker, directory)
        for chunk_index, result in scheduler.reconstruct_chunks(iter_pending_chunks()):
            self._checkpoints.save_result(chunk_index, result)

    def _write_result(
        self, settings: ReconstructionSettings, scorer: ComparisonBuilder | None, descriptions: list[str]
    ) -> RunSummary:
        """Concatenate the checkpoints into the files of a `Reconstruction`, and score its trees."""
        summary = RunSummary(settings, descriptions)
        nonempty_chunk_indices: list[int] = []
        column_names: set[str] = set()
        absent_fields = set(PosteriorTables._fields)
        for chunk_index, chunk in enumerate(self._iter_chunks(settings)):
            result = self._checkpoints.load_result(chunk_index)
            summary.add_chunk(result, chunk.recording)
            if result.trees:
                self._writer.append_chunk("trees", result.trees)
                for name, value in result.tables.to_field_values().items():
                    self._writer.append_chunk(name, value)
                    absent_fields.discard(name)
                nonempty_chunk_indices.append(chunk_index)
                column_names.update(result.colony_table.columns)
                if scorer is not None:
                    scorer.add_chunk(chunk, result.trees)
        if not nonempty_chunk_indices:
            raise build_failure_error(summary.failures)
        # The header needs the columns of all chunks, so the tables take a second pass.
        for chunk_index in nonempty_chunk_indices:
            table = self._checkpoints.load_colony_table(chunk_index)
            self._writer.append_chunk(
                "colonies", normalize_colony_table(table, settings.method, column_names)
            )
        for name in absent_fields:
            self._writer.write_field(name, None)
        self._writer.write_field("failures", build_failure_table(summary.failures))
        self._writer.write_field("settings", settings)
        self._run_directory.manifest["readings"] = summary.input_descriptions
        self._writer.finish()
        if scorer is not None and (comparison := scorer.build()) is not None:
            store_value(comparison, "", self._run_directory)
            summary.comparison = comparison
        return summary

    def _write_posterior_tables(self, settings: ReconstructionSettings) -> None:
        job = create_job(self._threads)
        if draw_count := self._plan.draw_count:
            sample_tables = (
                table
                for chunk, result in self._iter_reconstructed_chunks(settings)
                for table in iter_sample_tables(chunk, result.tables.stored_draws, draw_count, job)
            )
            store_value(ChunkStream(sample_tables), "samples", self._run_directory)
        if self._plan.writes_ancestors:
            ancestor_tables = (
                build_ancestor_table(chunk, result.trees, job)
                for chunk, result in self._iter_reconstructed_chunks(settings)
            )
            store_value(ChunkStream(ancestor_tables), "ancestors", self._run_directory)

    def _iter_reconstructed_chunks(
        self, settings: ReconstructionSettings
    ) -> Iterator[tuple[Chunk, ChunkResult]]:
        """Yield each chunk without its failed colonies, and its result."""
        for chunk_index, chunk in enumerate(self._iter_chunks(settings)):
            if (result := self._checkpoints.load_result(chunk_index)).trees:
                yield chunk.select_reconstructed(result.trees), result


def _coalesce_blocks(blocks: Iterable[Recording]) -> Iterator[Recording]:
    """Concatenate consecutive `blocks` until each has at least `_MIN_BLOCK_CELL_COUNT` cells."""
    pending_blocks: list[Recording] = []
    pending_cell_count = 0
    for block in blocks:
        pending_blocks.append(block)
        pending_cell_count += block.offsets[-1]
        if pending_cell_count >= _MIN_BLOCK_CELL_COUNT:
            yield Recording.concat(pending_blocks)
            pending_blocks = []
            pending_cell_count = 0
    if pending_blocks:
        yield Recording.concat(pending_blocks)
