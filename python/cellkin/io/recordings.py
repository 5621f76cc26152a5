"""Recordings from files, whole or as a stream of chunks."""

import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from cellkin._util.executors import prefetch_items
from cellkin._util.formatting import format_list
from cellkin._util.paths import PathLike, as_path_list, expand_paths, find_skipped_files, get_distinct_stems
from cellkin._util.resources import require_memory
from cellkin._util.validation import validate_bool
from cellkin.errors import CellkinWarning, InputError
from cellkin.io.anndata_source import ANNDATA_SUFFIXES, is_anndata, open_anndata
from cellkin.io.chunk_validation import ChunkValidator
from cellkin.io.manifest import read_manifest
from cellkin.io.protection import register_inputs
from cellkin.io.scores import read_scores
from cellkin.io.treedata.recording import parse_anndata_recording
from cellkin.recording import Characters, Counts, Recording
from cellkin.recording.layout import DEFAULT_COLONY
from cellkin.recording.parsers.cells import CELL_COLUMNS, COLONY_COLUMNS
from cellkin.recording.parsers.colonies import find_declared_colony_column
from cellkin.recording.parsers.counts import CountParser
from cellkin.recording.parsers.detection import TablePlan, plan_table
from cellkin.recording.parsers.options import ParsedRecording, ReadOptions
from cellkin.recording.parsers.packed import PACKED_COLUMNS
from cellkin.recording.parsers.relatedness import describe_pooled_colony
from cellkin.recording.parsers.unedited import UneditedCheck
from cellkin.recording.parsers.wide import WideParser
from cellkin.tables.files import TABLE_SUFFIXES, read_blocks
from cellkin.tables.table import Table

_HEADER_NAMES = (*COLONY_COLUMNS, *CELL_COLUMNS, *PACKED_COLUMNS, "barcode")
# The peak memory of parsing a whole table, apart from its text.
_PARSING_BYTES_PER_FIELD = 13
_MAX_LISTED_SITES = 40


def read_recording(
    paths: PathLike | Iterable[PathLike] | Any,
    *,
    unedited: str | int | None = None,
    sites: Sequence[str] | None = None,
    scores: PathLike | None = None,
    shared_alphabet: bool = False,
    colony_column: str | None = None,
) -> Counts | Characters:
    """Read a recording from table files, or from an AnnData or TreeData.

    The layout (counts, wide or packed characters, or a long allele table) is detected from the columns.

    Parameters
    ----------
    paths
        One or more CSV, TSV, Parquet or Excel files, or directories of them. A file without a colony
        column is one colony, named after the file. An AnnData or TreeData, in memory or as .h5ad, .h5td or
        .zarr, is read as `recording_from_treedata` describes.
    unedited
        The symbol of an unedited site. Packed states require it. Otherwise ``0``, ``*``, ``WT`` and any
        allele that contains ``None`` are unedited.
    sites
        The site columns (for counts, the barcodes), by name or by a pattern such as ``r*``. By default
        they are detected.
    scores
        An imaging recorder's table of log-likelihoods, which the posterior uses in place of the calls.
    shared_alphabet
        Whether a state at a site is the same edit in every colony. Packed states always are.
    colony_column
        The column that names the colony, several such as ``"mouse,clone"`` if clone numbers restart in each
        mouse, or ``"none"`` to read each file as one colony. By default it is `colony`, or a column such as
        `lineageGrp` whose groups have their own integrations. A pooled sample without such a column is read
        as one colony, with a warning; `assign_clones` splits it.

    Returns
    -------
    Counts or Characters

    Raises
    ------
    InputError
        If an entry is invalid, or a file can be read in more than one way. The message names the row, or
        the option that resolves the ambiguity.

    Examples
    --------
    >>> pd.DataFrame({"cell": ["a", "b"], "r1": [1, 0], "r2": [-1, 2]}).to_csv("clone.csv", index=False)
    >>> recording = ck.read_recording("clone.csv")
    >>> recording.colonies, recording.states.tolist()
    (['clone'], [[1, -1], [0, 2]])
    """
    files = RecordingFiles(
        paths,
        unedited,
        sites,
        scores=scores,
        shared_alphabet=shared_alphabet,
        colony_column=colony_column,
        allows_pooled_clones=True,
    )
    recording = Recording.concat(list(files.iter_chunks(whole=True)))
    assert isinstance(recording, Counts | Characters)
    for message in files.warnings:
        warnings.warn(message, CellkinWarning, stacklevel=2)
    return recording


def as_recording(recording: object) -> Recording:
    """Accept a `Recording`, or read that of an AnnData or TreeData."""
    if is_anndata(recording):
        return read_recording(recording)
    if not isinstance(recording, Recording):
        raise InputError(f"recording must be Recording or AnnData; got {type(recording).__name__}")
    return recording


class RecordingFiles:
    """The files that together hold one recording.

    A colony that seems to pool several clones is an error, or with `allows_pooled_clones` a warning.
    """

    def __init__(
        self,
        paths: PathLike | Iterable[PathLike],
        unedited: str | int | None = None,
        sites: Sequence[str] | None = None,
        *,
        scores: PathLike | None = None,
        shared_alphabet: bool = False,
        colony_column: str | None = None,
        allows_pooled_clones: bool = False,
    ) -> None:
        is_object = is_anndata(paths) and not isinstance(paths, str | os.PathLike)
        self._anndata = paths if is_object else None
        paths = [] if is_object else as_path_list(paths)
        self.files = _find_recording_files(paths)
        register_inputs(self.files)
        self._scores = scores
        self._shared_alphabet = validate_bool("shared_alphabet", shared_alphabet)
        self._options = ReadOptions.from_arguments(unedited, sites, colony_column)
        self._ungrouped_files: set[str] = set()
        self._allows_pooled_clones = allows_pooled_clones
        # The messages about omitted cells and pooled clones.
        self.warnings: list[str] = []
        # How the files were interpreted, as an ordered set of sentences for the run to print.
        self.descriptions: dict[str, None] = {}
        if paths and (skipped := find_skipped_files(paths, self.files)):
            self.descriptions[
                f"Skipped in the input directories: {format_list([file.name for file in skipped])}."
            ] = None

    def iter_chunks(self, *, whole: bool = False) -> Iterator[Recording]:
        """Yield recordings of whole colonies, in order of appearance.

        After an `UngroupedRowsError`, call this again: that file is then read whole.
        """
        validator = ChunkValidator(
            is_single_chunk=whole and len(self.files) == 1 and not is_anndata(self.files[0]),
            has_multiple_files=len(self.files) > 1,
            has_detected_sites=self._options.site_patterns is None,
            ungrouped_files=self._ungrouped_files,
        )
        unedited_check = UneditedCheck(self._options.unedited)
        # Allele names need one numbering, so the chunks from the first with names on are merged.
        buffered: list[Recording] = []
        for source, default_colony in self._list_sources():
            if is_anndata(source):
                chunks = self._read_anndata(source, default_colony, validator)
            else:
                chunks = self._read_table_file(source, default_colony, validator, unedited_check, whole=whole)
            for chunk in chunks:
                if buffered or chunk.layout.alleles is not None:
                    buffered.append(chunk)
                else:
                    yield chunk
        if table_files := [file for file in self.files if not is_anndata(file)]:
            unedited_check.finish(str(table_files[0]))
        if buffered:
            yield Recording.concat(buffered)

    def _list_sources(self) -> list[tuple[Any, str]]:
        """Return each file or object, and the name of its colony if it names none."""
        if self._anndata is not None:
            return [(self._anndata, DEFAULT_COLONY)]
        return list(zip(self.files, get_distinct_stems(self.files), strict=True))

    def _read_table_file(
        self,
        file: Path,
        default_colony: str,
        validator: ChunkValidator,
        unedited_check: UneditedCheck,
        *,
        whole: bool,
    ) -> Iterator[Recording]:
        plan, tables = self._plan_file(file, whole)
        for table_index, table in enumerate(tables):
            parsed = plan.parse_table(table, default_colony)
            validator.validate_chunk(
                parsed, plan.parser.layout_name, str(file), is_continuation=table_index > 0
            )
            unedited_check.update(parsed)
            if not plan.has_declared_colonies:
                self._check_pooled_clones(parsed, str(file))
            self.descriptions[_describe_chunk(parsed, plan)] = None
            yield self._build_recording(parsed, str(file))

    def _read_anndata(
        self, source: Any, default_colony: str, validator: ChunkValidator
    ) -> Iterator[Recording]:
        with open_anndata(source, "adata") as adata:
            result = parse_anndata_recording(adata, self._options, default_colony)
        layout_name = CountParser.layout_name if result.is_counts else WideParser.layout_name
        validator.validate_chunk(result.parsed, layout_name, adata.name, is_continuation=False)
        if not result.has_declared_colonies:
            self._check_pooled_clones(result.parsed, adata.name)
        self.descriptions[result.description] = None
        if result.omission is not None:
            self.descriptions[result.omission] = None
            self.warnings.append(result.omission)
        yield self._build_recording(result.parsed, adata.name)

    def _check_pooled_clones(self, parsed: ParsedRecording, source: str) -> None:
        if (message := describe_pooled_colony(parsed, source)) is None:
            return
        if not self._allows_pooled_clones:
            raise InputError(message)
        self.warnings.append(message)

    def _plan_file(self, file: Path, whole: bool) -> tuple[TablePlan, Iterable[Table]]:
        blocks = read_blocks(file, expected=_HEADER_NAMES)
        first_block = next(blocks)
        declared = find_declared_colony_column(first_block, self._options.colony_column)
        can_stream = not whole and self._scores is None and str(file) not in self._ungrouped_files
        if can_stream and declared is not None and declared.name is not None:
            plan = plan_table(first_block, self._options)
            if plan.is_streamable:
                named_blocks = map(declared.add_to_table, chain([first_block], blocks))
                return plan, prefetch_items(_split_at_colony_ends(named_blocks, declared.name))
        _check_table_memory(file, first_block)
        table = Table.concat([first_block, *blocks])
        return plan_table(table, self._options), [table]

    def _build_recording(self, parsed: ParsedRecording, file: str) -> Recording:
        is_counts = "total" in parsed.blocks[0].arrays
        if self._scores is not None and (is_counts or len(self.files) > 1):
            raise InputError(
                f"{self._scores}: scores apply to one file of characters; run each file separately"
            )
        if is_counts:
            if self._shared_alphabet:
                raise InputError(
                    f"{file} holds counts, which have no states to share; omit --shared-alphabet"
                )
            return Counts.from_blocks(parsed.layout, parsed.blocks)
        characters = Characters.from_blocks(parsed.layout, parsed.blocks)
        characters = characters.with_shared_alphabet(parsed.has_shared_alphabet or self._shared_alphabet)
        return characters if self._scores is None else read_scores(self._scores, characters)


def _find_recording_files(paths: Iterable[Path]) -> list[Path]:
    """Expand directories. Beside tables, an AnnData file holds expression, so it is read only if named."""
    files = []
    for path in paths:
        tables = [path] if is_anndata(path) else expand_paths(path, TABLE_SUFFIXES)
        if tables != [path]:
            _check_not_run_directory(path, tables)
        files += expand_paths(path, ANNDATA_SUFFIXES) if tables == [path] else tables
    return files


def _check_not_run_directory(directory: Path, tables: Sequence[Path]) -> None:
    """Reject a directory in which result tables would be read as recordings."""
    try:
        output_names = (read_manifest(directory) or {}).get("files", [])
    except InputError:  # Another program's run.json.
        return
    if any(table.name in output_names for table in tables):
        raise InputError(
            f"{directory} holds the results of a run; pass the recording's own file, such as readout.csv"
        )


def _check_table_memory(file: Path, first_block: Table) -> None:
    """Raise before reading a table whose parsing cannot fit in memory. A compressed one is underestimated."""
    data = first_block.data
    if not data.num_rows or not all(map(pa.types.is_string, data.schema.types)):
        return
    # A field has a 4-byte offset in Arrow, and a 1-byte delimiter in the file.
    text_bytes_per_row = data.nbytes / data.num_rows - 3 * data.num_columns
    row_count = int(file.stat().st_size / text_bytes_per_row)
    bytes_per_row = text_bytes_per_row + _PARSING_BYTES_PER_FIELD * data.num_columns
    require_memory(f"{file}: reading the table", row_count * bytes_per_row, row_count)


def _split_at_colony_ends(blocks: Iterable[Table], colony_column: str) -> Iterator[Table]:
    """Regroup the rows so that each table ends where a colony does."""
    pending: list[Table] = []
    open_colony = None
    for block in blocks:
        codes, colonies = block.encode_ids(colony_column)
        last_run_start = int(np.flatnonzero(np.diff(codes, prepend=-1))[-1])
        last_colony = colonies[codes[-1]].as_py()
        if last_run_start or (pending and last_colony != open_colony):
            yield Table.concat([*pending, block.take(slice(last_run_start))])
            pending = []
        pending.append(block.take(slice(last_run_start, None)))
        open_colony = last_colony
    yield Table.concat(pending)


def _describe_chunk(parsed: ParsedRecording, plan: TablePlan) -> str:
    layout = parsed.layout
    sites = (
        layout.sites
        if len(layout.sites) <= _MAX_LISTED_SITES
        else [*layout.sites[:6], "...", *layout.sites[-2:]]
    )
    site_kind = "barcodes" if isinstance(plan.parser, CountParser) else "sites"
    clauses = [f"Read {plan.parser.layout_name} with {len(layout.sites):,} {site_kind} ({', '.join(sites)})"]
    if plan.parser.unedited_description:
        clauses.append(f"unedited is {plan.parser.unedited_description}")
    if plan.colony_column.evidence is not None:
        clauses.append(
            f"the values of {plan.colony_column.name!r} are colonies, because {plan.colony_column.evidence}"
        )
    if layout.ambiguous is not None:
        clauses.append(f"ambiguous entries: {len(layout.ambiguous.drop_duplicates(['row', 'site'])):,}")
    if layout.metadata is not None:
        clauses.append(f"kept as metadata: {format_list(list(layout.metadata), 20)}")
    return f"{'; '.join(clauses)}."
