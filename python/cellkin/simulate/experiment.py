"""Composition of the simulation stages, and the result of a simulation."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.internals import create_dataframe_from_blocks  # type: ignore[import-not-found]

from cellkin import _core
from cellkin._util.formatting import format_argument
from cellkin._util.names import as_name_array
from cellkin._util.resources import create_job, require_memory
from cellkin._util.validation import validate_float, validate_integer, validate_seed
from cellkin.errors import InputError, ResourceLimitError
from cellkin.io.results import Result, ResultWriter
from cellkin.io.run_directory import RunDirectory
from cellkin.io.schema import declare_storage
from cellkin.io.storage import store_chunk
from cellkin.recording import MISSING, Characters, Counts, Recording
from cellkin.recording.layout import RecordingLayout, check_size_limit
from cellkin.recording.parsers.states import build_ambiguous_table
from cellkin.simulate.genealogies import MAX_CELL_COUNT, Genealogy, build_genealogy_spec
from cellkin.simulate.readouts import Ideal, Readout, build_readout_model
from cellkin.simulate.recorders import MAX_PROBABILITY, Recorder, build_recorder_spec
from cellkin.tree import Trees

MAX_COLONY_COUNT = 100_000_000
_COLONY_COLUMNS = pd.Index(["colony", "cells", "depth", "marked_clades"])
_ENTRIES_PER_CHUNK = 1 << 20
# A cell's tree nodes and name take about as much memory as this many entries of the readout.
_MIN_ENTRIES_PER_CELL = 16
# Upper bounds on the peak memory, including temporary copies.
_BYTES_PER_CELL = 250
_BYTES_PER_ENTRY = 16


@dataclass(frozen=True, eq=False, repr=False)
class Simulation(Result, kind="simulation"):
    """A simulated recording and its true trees.

    The row order and the generated cell names are independent of the trees.

    Attributes
    ----------
    recording
        The readout of the sampled cells.
    trees
        The true tree of each colony.
    colonies
        One row per colony: its name (``colony``), its number of ``cells``, their mean number of edits
        (``depth``), and the fraction of its clades that have an edit on their stem (``marked_clades``). The
        recording holds no direct evidence for the other clades.

    Examples
    --------
    >>> simulation = ck.simulate.colonies(2)
    >>> simulation.colonies["cells"].tolist()
    [8, 8]
    >>> list(simulation.trees)
    ['colony1', 'colony2']
    """

    recording: Recording
    trees: Trees = field(metadata=declare_storage(file_stem="truth"))
    colonies: pd.DataFrame

    def write_files(self, run: RunDirectory) -> None:
        """Add the result's files to `run`, including readout.csv and truth.nwk."""
        write_simulation([self], run)

    def __repr__(self) -> str:
        return f"<Simulation of {repr(self.recording)[1:-1]}, mean depth {self.colonies['depth'].mean():.2f}>"


def write_simulation(chunks: Iterable[Simulation], run: RunDirectory) -> None:
    """Store `chunks` as one simulation, with readout.csv and truth.nwk as inputs for `reconstruct`."""
    writer = ResultWriter(Simulation, run)
    for chunk_index, chunk in enumerate(chunks):
        store_chunk(chunk.recording.to_frame(), "readout", run, is_first=chunk_index == 0)
        writer.append_chunk("recording", chunk.recording)
        writer.append_chunk("trees", chunk.trees)
        writer.append_chunk("colonies", chunk.colonies)
    writer.finish()


class Experiment:
    """A validated combination of stages. Each colony depends only on the seed and on its index.

    The parameters are those of `compose`. Without a `recorder`, only `simulate_trees` is available.
    """

    def __init__(
        self,
        genealogy: Genealogy,
        recorder: Recorder | None = None,
        readout: Readout | None = None,
        *,
        missing: int = 0,
        loss: float = 0.0,
    ) -> None:
        loss_probability = validate_float("loss", loss, 0, MAX_PROBABILITY)
        self._genealogy_spec = build_genealogy_spec(genealogy)
        self._core_model: _core.simulate.ExperimentModel = {
            "genealogy": self._genealogy_spec.core_model,
            "cell_loss": {
                "missing_count": self._validate_missing_count(missing),
                "loss_probability": loss_probability,
            },
            "assay": None,
        }
        self._site_names: tuple[str, ...] = ()
        self._barcode_names: tuple[str, ...] = ()
        if recorder is not None:
            recorder_spec = build_recorder_spec(recorder)
            self._site_names = recorder_spec.site_names
            self._barcode_names = recorder_spec.barcode_names
            self._core_model["assay"] = {
                "recorder": recorder_spec.core_model,
                "readout": build_readout_model(Ideal() if readout is None else readout),
            }
        self._check_size_limits(colony_count=1)

    @property
    def core_model(self) -> _core.simulate.ExperimentModel:
        """Every parameter that determines the simulated colonies."""
        return self._core_model

    def resolve_colony_count(self, requested_count: int | None, parameter_name: str = "colonies") -> int:
        """Validate the number of colonies. The default is the size of a mapping of trees, or else 1."""
        colony_names = self._genealogy_spec.colony_names
        default_count = 1 if colony_names is None else len(colony_names)
        colony_count = validate_integer(
            parameter_name, default_count if requested_count is None else requested_count, 1, MAX_COLONY_COUNT
        )
        if colony_names is not None and colony_count != default_count:
            raise InputError(
                f"{parameter_name} must equal the number of trees in genealogy ({default_count:,}); "
                f"got {format_argument(requested_count)}; omit {parameter_name}"
            )
        return colony_count

    def iter_chunks(self, colony_count: int) -> Iterator[range]:
        """Split the colony indices into ranges whose simulations take a bounded amount of memory."""
        entries_per_cell = max(len(self._site_names), _MIN_ENTRIES_PER_CELL)
        entries_per_colony = self._genealogy_spec.expected_cell_count * entries_per_cell
        chunk_size = max(int(_ENTRIES_PER_CHUNK / entries_per_colony), 1)
        for start_index in range(0, colony_count, chunk_size):
            yield range(start_index, min(start_index + chunk_size, colony_count))

    def simulate_trees(self, colony_indices: range, seed: int, threads: int | None) -> Trees:
        return self._build_trees(self._run_core(colony_indices, seed, threads), colony_indices)

    def simulate_colonies(self, colony_indices: range, seed: int, threads: int | None) -> Simulation:
        output = self._run_core(colony_indices, seed, threads)
        trees = self._build_trees(output, colony_indices)
        # The DataFrame constructor would take a tenth of the time of a 10,000-cell simulation.
        blocks: list[tuple[Any, Any]] = [
            (pd.array(list(trees), dtype="str"), np.array([0])),
            (output["cell_counts"].astype(np.int64)[None], np.array([1])),
            (np.stack([output["mean_edit_counts"], output["marked_clade_fractions"]]), np.array([2, 3])),
        ]
        colony_table = create_dataframe_from_blocks(blocks, pd.RangeIndex(len(trees)), _COLONY_COLUMNS.view())
        return Simulation(self._build_recording(output, trees), trees, colony_table)

    def _run_core(
        self, colony_indices: range, seed: int, threads: int | None
    ) -> _core.simulate.SimulatedColonies:
        self._check_size_limits(len(colony_indices))
        return _core.simulate.simulate_colonies(
            self._core_model,
            start_index=colony_indices.start,
            stop_index=colony_indices.stop,
            seed=validate_seed(seed),
            job=create_job(threads),
        )

    def _build_trees(self, output: _core.simulate.SimulatedColonies, colony_indices: range) -> Trees:
        if (given_names := self._genealogy_spec.colony_names) is None:
            colony_names = [f"colony{index + 1}" for index in colony_indices]
        else:
            colony_names = given_names[colony_indices.start : colony_indices.stop]
        return Trees(colony_names, output["trees"], self._genealogy_spec.unit)

    def _build_recording(
        self, output: _core.simulate.SimulatedColonies, colony_names: Iterable[str]
    ) -> Recording:
        row_offsets = np.concatenate([[0], output["cell_counts"].cumsum(dtype=np.int64)])
        name_offsets = np.concatenate([[0], output["cell_name_ends"].astype(np.int64)])
        cell_count = len(name_offsets) - 1
        cell_names = pa.LargeStringArray.from_buffers(
            cell_count, pa.py_buffer(name_offsets), pa.py_buffer(output["cell_name_bytes"])
        )
        create_layout = partial(RecordingLayout, as_name_array(colony_names), row_offsets, cell_names)
        readout = output["readout"]
        assert readout is not None, "the experiment has no recorder"
        if readout["kind"] == "counts":
            return Counts.from_arrays(
                create_layout(self._barcode_names),
                total=readout["total"].reshape(cell_count, -1),
                colocalized=readout["colocalized"].reshape(cell_count, -1),
            )
        states = readout["states"].reshape(cell_count, -1)
        metadata = (
            pd.DataFrame({"doublet": output["is_doublet"].astype(np.int64)})
            if len(output["is_doublet"])
            else None
        )
        entries = np.flatnonzero(output["alternative_states"] != MISSING)
        candidates = np.concatenate([readout["states"][entries], output["alternative_states"][entries]])
        rows, site_indices = np.divmod(np.tile(entries, 2), states.shape[1])
        states[rows, site_indices] = MISSING
        ambiguous = build_ambiguous_table(rows, site_indices, candidates, self._site_names)
        layout = create_layout(self._site_names, metadata, ambiguous=ambiguous)
        return Characters.from_arrays(layout, states=states).with_shared_alphabet()

    def _validate_missing_count(self, missing: int) -> int:
        missing_count = validate_integer("missing", missing)
        min_cell_count = self._genealogy_spec.min_cell_count
        expected_cell_count = self._genealogy_spec.expected_cell_count
        if missing_count >= (min_cell_count or expected_cell_count + 1):
            colony_size = f"{min_cell_count:,}" if min_cell_count else f"about {expected_cell_count:,.0f}"
            raise InputError(
                f"missing must be less than the number of cells per colony ({colony_size}); "
                f"got {missing_count:,}"
            )
        return missing_count

    def _check_size_limits(self, colony_count: int) -> None:
        cell_count = round(self._genealogy_spec.expected_cell_count * colony_count)
        site_count = len(self._site_names)
        if cell_count > MAX_CELL_COUNT:
            hint = (
                "simulate fewer colonies per call" if colony_count > 1 else "reduce duration, cells or death"
            )
            raise ResourceLimitError(
                f"the simulation has about {cell_count:.3g} cells, "
                f"above the limit of {MAX_CELL_COUNT:,}; {hint}"
            )
        check_size_limit("the simulation", cell_count, site_count, "simulate fewer cells or sites per call")
        require_memory("the simulation", cell_count * (_BYTES_PER_CELL + _BYTES_PER_ENTRY * site_count))


def compose(
    genealogy: Genealogy,
    recorder: Recorder,
    readout: Readout | None = None,
    *,
    colonies: int | None = None,
    missing: int = 0,
    loss: float = 0.0,
    seed: int = 0,
    threads: int | None = None,
) -> Simulation:
    """Simulate any combination of genealogy, recorder and readout.

    Parameters
    ----------
    genealogy
        `Synchronous`, `CellCycles`, `Sparse`, one `Tree` for all colonies, or a mapping from colony to
        `Tree`. The branch lengths of a tree are interpreted as generations, and a missing length as 1.
    recorder
        `Scratchpads` or `Edits`.
    readout
        `Ideal` (default), `Dropout` or `SmFish`.
    colonies
        The number of colonies. The default is 1, or the number of trees in a mapping.
    missing
        The number of cells that are removed from every colony.
    loss
        The probability that each remaining cell is lost. At least one cell per colony is retained.
    seed
        The random seed. Each stage has its own random stream, so changing `readout` does not change the trees
        or the edits.
    threads
        The number of threads. The default is the number of cores allocated to this process.

    Returns
    -------
    Simulation
        The recording and the true trees. The trees retain all ancestors of the sampled cells, so they can
        have nodes with a single child.

    Raises
    ------
    InputError
        If an argument is invalid, or the simulation exceeds a size or memory limit.

    Examples
    --------
    >>> from cellkin.simulate import CellCycles, Dropout, Edits
    >>> simulation = ck.simulate.compose(CellCycles(cells=20), Edits(sites=6), Dropout(0.1), missing=5)
    >>> simulation.recording.states.shape
    (15, 6)
    """
    if recorder is None:
        raise InputError("recorder must be Scratchpads or Edits; got None; call grow to simulate trees only")
    experiment = Experiment(genealogy, recorder, readout, missing=missing, loss=loss)
    return experiment.simulate_colonies(range(experiment.resolve_colony_count(colonies)), seed, threads)


def grow(
    genealogy: Genealogy,
    *,
    colonies: int | None = None,
    missing: int = 0,
    loss: float = 0.0,
    seed: int = 0,
    threads: int | None = None,
) -> Trees:
    """Simulate trees without a recording.

    Parameters
    ----------
    genealogy, colonies, missing, loss, seed, threads
        As in `compose`.

    Returns
    -------
    Trees
        The trees that `compose` returns for the same arguments.

    Raises
    ------
    InputError
        If an argument is invalid, or the simulation exceeds a size or memory limit.

    Examples
    --------
    >>> trees = ck.simulate.grow(ck.simulate.Synchronous(3), colonies=2, missing=1)
    >>> [len(tree.leaves) for tree in trees.values()]
    [7, 7]
    """
    experiment = Experiment(genealogy, missing=missing, loss=loss)
    return experiment.simulate_trees(range(experiment.resolve_colony_count(colonies)), seed, threads)
