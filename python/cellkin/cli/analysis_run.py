"""The arguments and the execution that all `analyze` commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cellkin._util.validation import validate_choice
from cellkin.cli.options import make_flag, make_option
from cellkin.cli.run import run_command
from cellkin.cli.summary import PARTIAL_FAILURE_EXIT_STATUS

if TYPE_CHECKING:
    from cellkin.analysis.lineage import LineageLike
    from cellkin.analysis.result import AnalysisResult

_MAX_LISTED_FAILURES = 5

LineageArgument = Annotated[
    Path,
    typer.Argument(
        metavar="RUN_OR_TREES", help="Output directory of a reconstruction, or a file or directory of trees."
    ),
]
AnnotationsArgument = Annotated[
    Path,
    typer.Argument(help="Table with the columns cell, optionally colony, and values; or an AnnData file."),
]
ColumnOption = Annotated[str, make_option("NAME", "Column of the annotations that holds the labels.")]
LayerOption = Annotated[str | None, make_option("NAME", "Layer of the AnnData, or raw. Default: X.")]
LevelOption = Annotated[float, make_option("P", "Level of the intervals, in (0, 1).")]
DrawsOption = Annotated[
    int | None, make_option("N", "Posterior trees per colony. Default: up to 100, fewer for large colonies.")
]
TrustTreesOption = Annotated[
    bool, make_flag("--trust-trees", "Treat the best trees of a reconstruction as true.")
]
UnitOption = Annotated[
    str, make_option("U", "Unit of the branch lengths of a tree file: time, generations or distance.")
]


def run_analysis[Result: AnalysisResult](
    context: typer.Context, analyze: Callable[[LineageLike], Result], render_report: Callable[[Result], str]
) -> None:
    """Run `analyze` on the command's `lineage`, write its tables and report, and exit with 3 on failures.

    The command has the parameters `lineage`, `unit`, `out` and `overwrite`, and optionally `annotations`.
    """
    from cellkin.analysis.lineage import read_lineage
    from cellkin.io.anndata_source import is_anndata
    from cellkin.io.newick import find_tree_files
    from cellkin.io.run_directory import MANIFEST_NAME
    from cellkin.tree import LENGTH_UNITS

    path = Path(context.params["lineage"])
    output_directory = Path(context.params["out"])
    lineage = read_lineage(path, unit=validate_choice("--unit", context.params["unit"], LENGTH_UNITS))
    if (path / MANIFEST_NAME).is_file():
        inputs = [path / MANIFEST_NAME]
    else:
        inputs = [path] if is_anndata(path) else find_tree_files(path)
    if (annotations := context.params.get("annotations")) is not None:
        inputs.append(Path(annotations))
    with run_command(context, dict.fromkeys(inputs)) as run_directory:
        # Reserve the names now, so that a foreign file is reported before the long computation.
        for name in ("report.html", "colonies.csv", "failures.csv"):
            run_directory.get_staging_path(name)
        result = analyze(lineage)
        result.write_files(run_directory)
        run_directory.write_file("report.html", render_report(result))
    typer.echo(result)
    typer.echo(f"Report: {output_directory / 'report.html'}")
    if len(failures := result.failures):
        for name, *_, reason in failures.head(_MAX_LISTED_FAILURES).itertuples(index=False):
            typer.echo(f"cellkin: {failures.columns[0]} {name!r}: {reason}", err=True)
        typer.echo(f"cellkin: {len(failures):,} failed; see {output_directory / 'failures.csv'}", err=True)
        raise typer.Exit(PARTIAL_FAILURE_EXIT_STATUS)
