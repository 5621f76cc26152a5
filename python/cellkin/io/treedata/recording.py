"""The recording of an AnnData or TreeData."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cellkin._util.formatting import format_list
from cellkin._util.validation import validate_instance
from cellkin.errors import CellkinWarning, InputError
from cellkin.io.anndata_source import AnnDataSource, open_anndata
from cellkin.io.cell_join import as_text_index, find_obs_column
from cellkin.io.treedata.conventions import (
    CHARACTERS_KEY,
    COUNT_KEYS,
    DEFAULT_TREE_KEY,
    ObsIdentifiers,
    read_export_description,
)
from cellkin.recording import MISSING, Characters, Counts
from cellkin.recording.blocks import ArrayBlock
from cellkin.recording.parsers.cells import UNASSIGNED_NAMES, CellIndex
from cellkin.recording.parsers.colonies import (
    NO_COLONY_COLUMN,
    infer_colony_column,
    is_grouping_column,
    join_colony_names,
)
from cellkin.recording.parsers.options import ParsedRecording, ReadOptions
from cellkin.recording.parsers.relatedness import check_unrecognized_columns, describe_pooled_colony
from cellkin.recording.parsers.restarts import check_colony_scopes
from cellkin.recording.parsers.site_columns import select_site_columns
from cellkin.recording.parsers.sites import match_site_patterns
from cellkin.recording.parsers.unedited import UneditedCheck
from cellkin.recording.parsers.wide import WideParser
from cellkin.recording.symbols import MISSING_SYMBOLS, UNEDITED, parse_state
from cellkin.tables.table import Table

_CHARACTER_KEYS = (CHARACTERS_KEY, "character_matrix", "X_characters")
# The names of the identifier columns of the table that is parsed. A site cannot have them, as it is trimmed.
_COLONY_COLUMN = " colony"
_CELL_COLUMN = " cell"
_NO_COLONY_ORIGIN = "not distinguished"


@dataclass(frozen=True)
class AnnDataRecording:
    """A parsed recording, with the sentences that say how it was read and which cells were omitted."""

    parsed: ParsedRecording
    description: str
    omission: str | None
    has_declared_colonies: bool

    @property
    def is_counts(self) -> bool:
        return "total" in self.parsed.blocks[0].arrays

    def build_recording(self) -> Counts | Characters:
        if self.is_counts:
            return Counts.from_blocks(self.parsed.layout, self.parsed.blocks)
        characters = Characters.from_blocks(self.parsed.layout, self.parsed.blocks)
        return characters.with_shared_alphabet(self.parsed.has_shared_alphabet)


def recording_from_treedata(
    tdata: Any,
    *,
    key: str | None = None,
    unedited: str | int | None = None,
    sites: list[str] | None = None,
    colony_column: str | None = None,
) -> Counts | Characters:
    """Extract the recording of an AnnData or TreeData.

    Parameters
    ----------
    tdata
        An AnnData or TreeData object, or the path of an .h5ad, .h5td or .zarr.
    key
        The ``obsm`` key of the character matrix, or ``"X"``. By default it is ``"characters"``. If that is
        absent, ``obsm["total"]`` and ``obsm["colocalized"]`` are read as transcript counts.
    unedited, sites
        As in `read_recording`. ``uns["missing_state_indicator"]`` and ``uns["unmodified_state"]`` are obeyed.
    colony_column
        The column of ``obs`` that names the colony, several such as ``"mouse,clone"``, or ``"none"`` for one
        colony. By default it is `colony`, or else a cell belongs to the tree that contains it. Cells without
        a colony are omitted, with a warning.

    Returns
    -------
    Counts or Characters
        The recording, with the other columns of ``obs`` as its metadata.

    Raises
    ------
    InputError
        If `tdata` is not an AnnData, its ``obsm`` has no recording, or an entry is invalid.

    Examples
    --------
    >>> tdata = ck.to_treedata(ck.reconstruct(ck.Characters([[1, 0], [1, 2]]), method="nj"))
    >>> ck.recording_from_treedata(tdata).states.tolist()
    [[1, 0], [1, 2]]
    """
    options = ReadOptions.from_arguments(unedited, sites, colony_column)
    key = None if key is None else validate_instance("key", key, str)
    with open_anndata(tdata, "tdata") as adata:
        result = parse_anndata_recording(adata, options, DEFAULT_TREE_KEY, key)
    if result.omission is not None:
        warnings.warn(result.omission, CellkinWarning, stacklevel=2)
    if not result.has_declared_colonies and (message := describe_pooled_colony(result.parsed, adata.name)):
        warnings.warn(message, CellkinWarning, stacklevel=2)
    return result.build_recording()


def parse_anndata_recording(
    adata: AnnDataSource, options: ReadOptions, default_colony: str, key: str | None = None
) -> AnnDataRecording:
    export = read_export_description(adata)
    keys = _choose_matrix_keys(adata, export, key)
    identifiers = ObsIdentifiers.from_anndata(adata)
    colonies, colony_column, colony_origin = _find_colonies(adata, identifiers, options.colony_column)
    if colonies is None:
        colonies = pd.Index([default_colony]).repeat(len(adata.obs))
    is_verbatim = colony_column in (None, identifiers.colony_column)
    unassigned_names = ["", "nan", "<na>", *(() if is_verbatim else UNASSIGNED_NAMES)]
    is_assigned = ~colonies.str.strip().str.lower().isin(unassigned_names)
    if not is_assigned.any():
        raise InputError(f"{adata.name}: no cell has a colony in {colony_origin}; pass --colony-column none")
    rows = np.flatnonzero(is_assigned)
    id_frame = pd.DataFrame({"colony": colonies[rows], "cell": identifiers.keys.cells[rows]})
    ids = replace(Table.from_frame(id_frame, adata.name), row_numbers=rows + 1)
    cells = CellIndex.from_columns(ids, "colony", "cell", default_colony)
    cells.check_unique_rows(cells.cell_indices)
    rows = rows[cells.first_rows]

    matrices = {name: _read_matrix(adata, matrix_key).iloc[rows] for name, matrix_key in keys.items()}
    if "states" in matrices:
        table = _build_site_table(adata, matrices["states"], ids.take(cells.first_rows), keys["states"])
        is_export = keys["states"] == export.get("obsm_keys", {}).get("states")
        parsed = _parse_characters(adata, table, options, is_export=is_export)
        if is_export:
            parsed = _restore_export(adata, parsed, export, rows, list(matrices["states"].columns))
    else:
        parsed = _parse_counts(adata.name, matrices, cells, options)
    id_columns = ["colony", "cell", colony_column, identifiers.cell_column, adata.read_element("label")]
    metadata = adata.obs.iloc[rows].drop(columns=[*id_columns, *parsed.layout.sites], errors="ignore")
    layout = replace(parsed.layout, metadata=metadata.reset_index(drop=True) if metadata.size else None)

    parsed = replace(parsed, layout=layout)
    has_declared_colonies = options.colony_column is not None or colony_origin != _NO_COLONY_ORIGIN
    if not has_declared_colonies:
        check_unrecognized_columns(parsed, adata.name)
    if colony_column is not None:
        check_colony_scopes(parsed, adata.name, colony_column)

    locations = " and ".join(name if name == "X" else f"obsm[{name!r}]" for name in keys.values())
    description = f"Read {len(layout.sites):,} sites from {locations}; colonies are {colony_origin}."
    omission = None
    if omitted := adata.obs.index[~is_assigned].tolist():
        omission = (
            f"Omitted {len(omitted):,} cells that have no colony in {colony_origin}: {format_list(omitted)}. "
            "With --colony-column none, all cells are one colony."
        )
    return AnnDataRecording(parsed, description, omission, has_declared_colonies)


def _choose_matrix_keys(adata: AnnDataSource, export: Mapping[str, Any], key: str | None) -> dict[str, str]:
    """Return the `obsm` key of each array of the recording."""
    available = adata.list_keys("obsm")
    if key in available or key == "X":
        return {"states": key}
    if key in (None, CHARACTERS_KEY):
        exported = {name: value for name, value in export.get("obsm_keys", {}).items() if name != "scores"}
        candidates = [
            exported,
            *({"states": name} for name in _CHARACTER_KEYS),
            {name: name for name in COUNT_KEYS},
        ]
        for keys in candidates:
            if keys and all(name in available for name in keys.values()):
                return keys
    raise InputError(
        f"key is {key or CHARACTERS_KEY!r}, but the obsm of {adata.name} has the keys "
        f"[{format_list(available)}]; store the character matrix as obsm['characters'], or pass its key "
        "to recording_from_treedata"
    )


def _read_matrix(adata: AnnDataSource, key: str) -> pd.DataFrame:
    """Read a matrix with text column names. Those of an array are "0", "1", ..."""
    matrix = adata.read_element("obsm", key)
    columns = adata.read_var(None).index if matrix is None else None
    if columns is not None and len(columns):
        matrix = adata.read_genes(None, np.arange(len(columns)))
    if not isinstance(matrix, pd.DataFrame):
        values = matrix.toarray() if hasattr(matrix, "toarray") else np.asarray(matrix)
        if values.ndim != 2:
            raise InputError(
                f"{adata.name}: {key} must be a matrix of cells by sites; got shape {values.shape}"
            )
        matrix = pd.DataFrame(values, columns=columns)
    frame: pd.DataFrame = matrix.rename(columns=lambda name: str(name).strip()).reset_index(drop=True)
    return frame


def _find_colonies(
    adata: AnnDataSource, identifiers: ObsIdentifiers, requested: str | None
) -> tuple[pd.Index[str] | None, str | None, str]:
    """Return the colony of each row, the column of `obs` that holds it, and a phrase for messages."""
    obs = adata.obs
    if requested is not None:
        if "," in requested and find_obs_column(obs, [requested]) is None:
            columns = [_require_obs_column(adata, name.strip()) for name in requested.split(",")]
            return _combine_obs_columns(adata, columns), ",".join(columns), f"obs[{columns!r}]"
        column = None if requested.lower() == NO_COLONY_COLUMN else _require_obs_column(adata, requested)
    elif identifiers.colony_column is not None:
        column = identifiers.colony_column
    elif graphs := adata.read_graphs():
        # Where trees share cells, a cell belongs to the largest, or else to the first.
        ordered = sorted(graphs.items(), key=lambda item: -len(item[1].nodes))
        keys_by_node = {node: key for key, graph in reversed(ordered) for node in graph.nodes}
        return (
            pd.Index([keys_by_node.get(name, "") for name in obs.index.tolist()]),
            None,
            "the trees of obst",
        )
    else:
        groups = obs[[name for name in obs if is_grouping_column(str(name))]].reset_index(drop=True)
        table = Table.from_frame(groups.assign(cell=identifiers.keys.cells), adata.name)
        column = infer_colony_column(table, "cell", None).name
    if column is None:
        return None, None, _NO_COLONY_ORIGIN
    return as_text_index(obs[column]), column, f"obs[{column!r}]"


def _require_obs_column(adata: AnnDataSource, name: str) -> str:
    if (column := find_obs_column(adata.obs, [name])) is None:
        raise InputError(
            f"the obs of {adata.name} has no column {name!r}; it has [{format_list(list(adata.obs), 20)}]"
        )
    return column


def _combine_obs_columns(adata: AnnDataSource, columns: list[str]) -> pd.Index[str]:
    """Return the combined colony name of each row, or "" if one of its values is unassigned."""
    values = pd.DataFrame({column: as_text_index(adata.obs[column]).str.strip() for column in columns})
    is_unassigned = values.apply(lambda texts: texts.str.lower().isin(["", *UNASSIGNED_NAMES]))
    rows = np.flatnonzero(~is_unassigned.any(axis="columns"))
    names = np.full(len(values), "", object)
    if len(rows):
        names[rows] = join_colony_names(Table.from_frame(values, adata.name).take(rows), columns).to_pylist()
    return as_text_index(names)


def _build_site_table(adata: AnnDataSource, matrix: pd.DataFrame, ids: Table, key: str) -> Table:
    """Convert `matrix`, with the object's own symbols for missing entries replaced by blanks."""
    symbols = _read_symbols(adata, "missing_state_indicator")
    if symbols := [symbol for symbol in symbols if symbol.lower() not in MISSING_SYMBOLS]:
        texts = matrix.apply(lambda column: pd.Series(as_text_index(column), column.index))
        matrix = texts.mask(texts.isin(symbols), "")
    table = Table.from_frame(matrix, f"{adata.name}, {key}")
    table = replace(table, row_numbers=ids.row_numbers)
    return table.append_columns({_COLONY_COLUMN: ids.data["colony"], _CELL_COLUMN: ids.data["cell"]})


def _read_symbols(adata: AnnDataSource, key: str) -> list[str]:
    value = adata.read_element("uns", key)
    return [] if value is None else as_text_index(np.ravel(value)).tolist()


def _parse_characters(
    adata: AnnDataSource, table: Table, options: ReadOptions, *, is_export: bool
) -> ParsedRecording:
    columns = table.columns[:-2]
    declared = [] if is_export else _read_symbols(adata, "unmodified_state")
    custom = next((symbol for symbol in declared if parse_state(symbol) != UNEDITED), None)
    options = ReadOptions(options.unedited or custom, options.site_patterns or columns)
    sites = select_site_columns(table, columns, options, is_long=False)
    parsed = WideParser(_CELL_COLUMN, sites, options.unedited).parse_table(table, _COLONY_COLUMN, "")
    # TreeData's convention is that 0 is unedited, so only a symbol that was given needs to occur.
    if options.unedited is not None and not declared:
        check = UneditedCheck(options.unedited)
        check.update(parsed)
        check.finish(adata.name)
    return parsed


def _parse_counts(
    source: str, matrices: Mapping[str, pd.DataFrame], cells: CellIndex, options: ReadOptions
) -> ParsedRecording:
    if options.unedited is not None:
        raise InputError(f"{source} holds counts, which have no unedited symbol; omit --unedited")
    total, colocalized = (matrices[name] for name in COUNT_KEYS)
    if options.site_patterns is not None:
        names = match_site_patterns(list(total.columns), options.site_patterns, source, "barcode")
        total, colocalized = total[names], colocalized.filter(names)
    try:
        counts = Counts(total, colocalized)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    return ParsedRecording(cells.build_layout(counts.sites, ()), counts.blocks)


def _restore_export(
    adata: AnnDataSource,
    parsed: ParsedRecording,
    export: Mapping[str, Any],
    rows: NDArray[np.intp],
    all_sites: list[str],
) -> ParsedRecording:
    """Attach the allele names, cassettes, ambiguous entries and scores that `to_treedata` stored."""
    layout = parsed.layout
    arrays = dict(parsed.blocks[0].arrays)

    def select_sites(name: str) -> pd.DataFrame | None:
        table = export.get(name)
        return table[table["site"].isin(layout.sites)] if isinstance(table, pd.DataFrame) else None

    if (alleles := select_sites("alleles")) is not None and layout.alleles is None:
        groups = {site: tuple(group) for site, group in alleles.groupby("site")["allele"]}
        names = {site: groups.get(site, ()) for site in layout.sites}
        max_states = dict(zip(layout.sites, arrays["states"].max(axis=0), strict=True))
        layout = replace(
            layout, alleles={site: names[site] for site in names if max_states[site] <= len(names[site])}
        )
    if (cassettes := select_sites("cassettes")) is not None:
        layout = replace(layout, cassettes=dict(zip(cassettes["site"], cassettes["cassette"], strict=True)))
    if (ambiguous := select_sites("ambiguous_states")) is not None:
        indices = adata.obs.index[rows].get_indexer_for(pd.Index(ambiguous["obs_name"]))
        ambiguous = ambiguous.assign(row=indices)[indices >= 0].sort_values("row", kind="stable")
        columns = pd.Index(layout.sites).get_indexer(pd.Index(ambiguous["site"]))
        ambiguous = ambiguous[arrays["states"][ambiguous["row"], columns] == MISSING]
        if len(ambiguous):
            layout = replace(layout, ambiguous=ambiguous[["row", "site", "state"]].reset_index(drop=True))
    if "scores" in export["obsm_keys"]:
        scores = adata.read_element("obsm", export["obsm_keys"]["scores"])
        if scores is not None and scores.shape[1] == len(all_sites):
            columns = pd.Index(all_sites).get_indexer(pd.Index(layout.sites))
            arrays["scores"] = np.asarray(scores, np.float32)[np.ix_(rows, columns)]
    return ParsedRecording(layout, [ArrayBlock.from_dense(arrays)], bool(export.get("shared_alphabet")))
