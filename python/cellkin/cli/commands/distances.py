"""The command `distances`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import cellkin as ck
from cellkin.cli.options import OutputOption, OverwriteOption, ThreadsOption, make_option
from cellkin.cli.run import run_command
from cellkin.errors import InputError, ResourceLimitError

if TYPE_CHECKING:
    import pandas as pd

    from cellkin.recording import Recording

_MAX_PAIR_COUNT = 20_000_000
_MAX_PLOTTED_COLONY_COUNT = 12


def write_distances(
    context: typer.Context,
    source: Annotated[
        Path,
        typer.Argument(metavar="RUN_OR_READOUT", help="Output directory of a reconstruction, or a readout."),
    ],
    out: OutputOption,
    colony: Annotated[
        list[str] | None, make_option("NAME", "Colony to include. May be repeated. Default: all.")
    ] = None,
    metric: Annotated[
        str | None,
        make_option("M", "barcode for counts; weighted-hamming (default) or hamming for characters."),
    ] = None,
    threads: ThreadsOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Write the distances between the cells of each colony, with heat maps beside the trees."""
    from cellkin.io.run_directory import MANIFEST_NAME
    from cellkin.io.storage import ChunkStream, store_value
    from cellkin.report.distances import render_distance_report

    run = ck.load(source) if (source / MANIFEST_NAME).is_file() else None
    if not isinstance(run, ck.Reconstruction | None):
        raise InputError(f"{source} holds a {type(run).__name__}; pass a reconstruction or a readout file")
    recording = ck.read_recording(source) if run is None else run.recording.select(run.trees)
    recording = recording.select(colony) if colony else recording
    if (pair_count := int((recording.sizes * (recording.sizes - 1.0)).sum() / 2)) > _MAX_PAIR_COUNT:
        raise ResourceLimitError(
            f"{source} has {pair_count:,} pairs of cells, but the maximum is {_MAX_PAIR_COUNT:,}; select "
            "fewer with --colony, or call ck.distances in Python"
        )
    with run_command(context, [source if run is None else source / MANIFEST_NAME]) as run_directory:
        store_value(ChunkStream(_iter_pair_tables(recording, metric, threads)), "distances", run_directory)
        if len(recording) == 1:
            matrix = ck.distances(recording, metric=metric, threads=threads).to_frame()
            store_value(matrix.reset_index(names="cell", allow_duplicates=True), "matrix", run_directory)
        plotted = recording.select(recording.colonies[:_MAX_PLOTTED_COLONY_COUNT])
        run = run or ck.reconstruct(plotted, method="nj", metric=metric, bootstrap=0, threads=threads)
        trees = run.trees.select(name for name in plotted.colonies if name in run.trees)
        run_directory.write_file("report.html", render_distance_report(trees, recording, metric))
    typer.echo(f"Distances of {pair_count:,} pairs of cells: {out / 'distances.csv'}")
    typer.echo(f"Report: {out / 'report.html'}")


def _iter_pair_tables(
    recording: Recording, metric: str | None, threads: int | None
) -> Iterator[pd.DataFrame]:
    import numpy as np
    import pandas as pd

    for colony in recording.colonies:
        distances = ck.distances(recording[colony], metric=metric, threads=threads)
        first, second = np.triu_indices(len(distances), 1)
        cells = pd.Index(distances.cells)
        yield pd.DataFrame(
            {
                "colony": colony,
                "first": cells[first],
                "second": cells[second],
                "distance": distances[first, second],
            }
        )
