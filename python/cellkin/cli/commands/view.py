"""`cellkin view`."""

from pathlib import Path
from typing import Annotated

import typer

import cellkin as ck
from cellkin.cli.analysis_run import LayerOption, LineageArgument
from cellkin.cli.options import make_option

PAGE_NAME = "explorer.html"


def write_explorer(
    lineage: LineageArgument,
    annotations: Annotated[
        list[Path] | None,
        typer.Argument(help="Tables with a cell column, AnnData files, or output directories of analyses."),
    ] = None,
    gene: Annotated[list[str] | None, make_option("NAME", "A gene of the AnnData. Repeat for more.")] = None,
    layer: LayerOption = None,
    colony: Annotated[
        list[str] | None,
        make_option("NAME", "A colony to include. Repeat for more. Default: the first 2,000."),
    ] = None,
    recording: Annotated[
        Path | None, make_option("FILE", "The readout to show beside the trees. Default: that of the run.")
    ] = None,
    out: Annotated[
        Path | None,
        make_option(
            "FILE", f"The page to write. Default: {PAGE_NAME} in the run, or in the working directory."
        ),
    ] = None,
) -> None:
    """Write an interactive page of the trees, with their edits, support and annotations."""
    from cellkin.io.manifest import MANIFEST_NAME
    from cellkin.io.run_directory import add_run_file

    explorer = ck.view(
        lineage,
        *annotations or (),
        recording=None if recording is None else ck.read_recording(recording),
        genes=gene or (),
        layer=layer,
        colonies=colony,
    )
    path = out or (lineage / PAGE_NAME if (lineage / MANIFEST_NAME).is_file() else Path(PAGE_NAME))
    if (path.parent / MANIFEST_NAME).is_file() and path.name == PAGE_NAME:
        add_run_file(path.parent, PAGE_NAME, explorer.html)
    else:
        explorer.save(path)
    for note in explorer.notes:
        typer.echo(note)
    typer.echo(f"Open {path} in a browser.")
