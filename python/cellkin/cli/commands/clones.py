"""The `cellkin clones` command."""

from pathlib import Path
from typing import Annotated

import typer

import cellkin as ck
from cellkin.cli.options import OutputOption, OverwriteOption, SeedOption, ThreadsOption, make_option
from cellkin.cli.run import run_command


def assign_clones(
    context: typer.Context,
    files: Annotated[
        list[Path], typer.Argument(help="Allele tables of the pooled cells, or directories of them.")
    ],
    out: OutputOption,
    unedited: Annotated[str | None, make_option("S", "Symbol of an unedited site.")] = None,
    sites: Annotated[str | None, make_option("NAMES", "Site columns, as r1,r2,r3 or 'r*'.")] = None,
    colony_column: Annotated[
        str, make_option("NAME", "Column that names the sample, if cell names repeat between samples.")
    ] = "none",
    seed: SeedOption = 0,
    threads: ThreadsOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Split a pooled sample into clones by their integrations, and find doublets of two clones."""
    from cellkin.io.recordings import RecordingFiles
    from cellkin.recording.long_frame import build_long_frame
    from cellkin.report.page import render_page
    from cellkin.tables.spreadsheet import encode_csv

    with run_command(context, RecordingFiles(files).files) as run:
        recording = ck.read_recording(files, unedited=unedited, sites=sites, colony_column=colony_column)
        result = ck.assign_clones(recording, seed=seed, threads=threads)
        result.write_files(run)
        long_frame = (
            build_long_frame(result.recording) if isinstance(result.recording, ck.Characters) else None
        )
        run.write_file(
            "readout.csv", encode_csv(result.recording.to_frame() if long_frame is None else long_frame)
        )
        run.write_file("report.html", render_page("clones.html", clones=result))
    doublet_count = int((result.cells["doublet_probability"] > 0.5).sum())
    typer.echo(
        f"Assigned {result.colonies['cells'].sum():,} of {len(result.cells):,} cells. "
        f"Clones: {len(result.colonies):,}. Doublets of two clones: {doublet_count:,}."
    )
    typer.echo(
        f"The assignments are in {out / 'cells.csv'}. For the trees, reconstruct {out / 'readout.csv'}."
    )
