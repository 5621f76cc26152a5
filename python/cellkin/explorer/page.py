"""`view`, and the `Explorer` page that it returns."""

import base64
import html
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from itertools import islice
from string import Template
from typing import Any

import pandas as pd

from cellkin._util.formatting import format_colony_count
from cellkin._util.paths import PathLike, as_path
from cellkin._util.validation import validate_instance, validate_names
from cellkin.analysis.lineage import Lineage, LineageLike, resolve_lineage
from cellkin.errors import InputError, OutputDirectoryError
from cellkin.explorer.columns import Column, ColumnSet
from cellkin.explorer.payload import encode_payload
from cellkin.io.anndata_source import is_anndata
from cellkin.io.protection import write_atomically
from cellkin.reconstruction.result import Reconstruction
from cellkin.recording import Recording

MAX_COLONY_COUNT = 2000
_FRAME_HEIGHT = 720
_PAGE_SIGNATURE = b"<!DOCTYPE html>\n<!-- cellkin explorer -->\n"


@dataclass(frozen=True, eq=False, repr=False)
class Explorer:
    """An interactive page of lineage trees, which displays itself in a notebook. `view` returns it.

    Attributes
    ----------
    html
        The complete page. It loads nothing from the network.
    colonies
        The names of the colonies that it shows.
    columns
        The names of the values by which it can color a tree.
    notes
        The cells, colonies and sites that could not be shown.

    Examples
    --------
    >>> ck.view(ck.Tree.from_newick("((a,b)0.9,c);"))
    <Explorer: 1 colony, 1 column>
    """

    html: str
    colonies: tuple[str, ...]
    columns: tuple[str, ...]
    notes: tuple[str, ...]

    def save(self, file: PathLike) -> None:
        """Write the page to a file.

        Parameters
        ----------
        file
            The path of the HTML file. An existing file is replaced only if it is an explorer page.

        Raises
        ------
        OutputDirectoryError
            If `file` exists and is not an explorer page.

        Examples
        --------
        >>> ck.view(ck.Tree.from_newick("((a,b),c);")).save("explorer.html")
        """
        path = as_path(file)
        try:
            if path.exists():
                with path.open("rb") as stream:
                    if stream.read(len(_PAGE_SIGNATURE)) != _PAGE_SIGNATURE:
                        raise OutputDirectoryError(
                            f"{path} exists and is not an explorer page, so it is never replaced; "
                            "choose another file name"
                        )
            write_atomically(path, self.html.encode())
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None

    def to_iframe(self) -> str:
        """Return an ``<iframe>`` element that embeds the page in another, and isolates it from that page.

        Returns
        -------
        str

        Examples
        --------
        >>> ck.view(ck.Tree.from_newick("((a,b),c);")).to_iframe()[:7]
        '<iframe'
        """
        return (
            '<iframe title="Tree explorer" sandbox="allow-scripts allow-downloads" allow="fullscreen *" '
            f'style="width:100%;height:{_FRAME_HEIGHT}px;border:1px solid #ddd;box-sizing:border-box" '
            f'srcdoc="{html.escape(self.html)}"></iframe>'
        )

    def _repr_html_(self) -> str:
        return self.to_iframe()

    def __repr__(self) -> str:
        column_text = "1 column" if len(self.columns) == 1 else f"{len(self.columns):,} columns"
        return f"<Explorer: {format_colony_count(len(self.colonies))}, {column_text}>"


def view(
    lineage: LineageLike,
    *annotations: Any,
    recording: Recording | None = None,
    genes: str | Sequence[str] = (),
    layer: str | None = None,
    colonies: str | Iterable[str] | None = None,
) -> Explorer:
    """Build an interactive explorer of lineage trees, with their edits, support and annotations.

    Parameters
    ----------
    lineage
        A reconstruction or its directory, a tree or a mapping of trees, a tree file, or a TreeData.
    *annotations
        Values per cell, joined by name: DataFrames or table files with a `cell` column, AnnData objects or
        files, and results of analyses or their directories. Embeddings in ``obsm``, and pairs of columns such
        as `x` and `y` or `UMAP_1` and `UMAP_2`, become scatter plots.
    recording
        The edits to show beside the trees. The default is the recording of a reconstruction.
    genes
        The genes to include from an AnnData or TreeData.
    layer
        The layer of those genes, or ``"raw"``. The default is ``X``.
    colonies
        The colonies to include, up to 2,000. The default is the first 2,000.

    Returns
    -------
    Explorer
        The page. It displays itself in a notebook, and `Explorer.save` writes it to a file.

    Raises
    ------
    InputError
        If no cell of an annotation source is in the trees, or a colony or gene does not exist.

    Examples
    --------
    >>> cells = pd.DataFrame({"cell": [*"abc"], "tissue": ["gut", "gut", "skin"]})
    >>> ck.view(ck.Tree.from_newick("((a,b),c);"), cells).columns
    ('tissue',)
    """
    resolved = resolve_lineage(lineage)
    notes = list(resolved.notes)
    if colonies is None:
        names = list(islice(resolved.trees, MAX_COLONY_COUNT))
        if len(resolved.trees) > MAX_COLONY_COUNT:
            notes.append(
                f"The page shows the first {MAX_COLONY_COUNT:,} of {len(resolved.trees):,} colonies; "
                "select others with --colony or colonies=."
            )
    elif not 0 < len(names := list(dict.fromkeys(validate_names("colonies", colonies)))) <= MAX_COLONY_COUNT:
        raise InputError(f"colonies must name 1 to {MAX_COLONY_COUNT:,} colonies; got {len(names):,}")
    sources = [lineage, *annotations] if is_anndata(lineage) else list(annotations)
    gene_names = validate_names("genes", genes)
    if (gene_names or layer is not None) and not any(map(is_anndata, sources)):
        raise InputError("genes and layer apply to an AnnData, but none was given; pass one as annotations")
    trees = resolved.trees.select(names)
    run = resolved.source if isinstance(resolved.source, Reconstruction) else None
    if recording is not None:
        trees = trees.match_colonies(validate_instance("recording", recording, Recording).colonies)  # type: ignore[type-abstract]
        if not any(colony in recording for colony in trees):
            raise InputError(
                f"recording has no colony of the trees, such as {names[0]!r}; use the same names"
            )
    elif run is not None:
        recording = run.recording

    column_set = ColumnSet(Lineage(trees, None, ()), notes=notes)
    for source in sources:
        column_set.add_source(source, gene_names, layer)
    if run is None:
        return build_explorer(column_set, recording)
    return build_explorer(column_set, recording, run.clade_table, run.cell_table)


def build_explorer(
    column_set: ColumnSet,
    recording: Recording | None,
    clade_table: pd.DataFrame | None = None,
    cell_table: pd.DataFrame | None = None,
) -> Explorer:
    """Add the columns that a reconstruction provides to `column_set`, and render the page."""
    trees = column_set.lineage.trees
    if recording is not None:
        recording = recording.select(colony for colony in trees if colony in recording)
        column_set.add_cell_table(recording.metadata, "annotations")
    if cell_table is not None and cell_table["colony"].isin(list(trees)).any():
        column_set.add_cell_table(cell_table, "reconstruction")
    nodes = column_set.lineage.nodes
    is_clade = ~(nodes.is_leaf | nodes.is_root)
    column_set.add_column(Column("support", "support", True, None, pd.Series(nodes.supports).where(is_clade)))
    clades = None if clade_table is None else column_set.select_node_rows(clade_table)
    if clades is not None:
        transfer_supports = clades["transfer_support"].where(is_clade)
        column_set.add_column(Column("transfer support", "support", True, None, transfer_supports))
    payload = encode_payload(column_set, recording, clades)
    page = _load_template().substitute(payload=payload)
    return Explorer(page, tuple(trees), tuple(column_set.columns), tuple(column_set.notes))


@cache
def _load_template() -> Template:
    """Inline the style sheet and the modules. An import map of data URLs takes the place of a bundler."""
    directory = files("cellkin.explorer") / "static"
    imports = {
        f"cellkin/{module.name}": "data:text/javascript;base64,"
        + base64.b64encode(module.read_bytes()).decode()
        for module in sorted(directory.iterdir(), key=lambda module: module.name)
        if module.name.endswith(".js")
    }
    page = Template((directory / "page.html").read_text("utf-8")).safe_substitute(
        style=f"<style>\n{(directory / 'style.css').read_text('utf-8')}</style>",
        import_map=f'<script type="importmap">{json.dumps({"imports": imports})}</script>',
    )
    return Template(page)
