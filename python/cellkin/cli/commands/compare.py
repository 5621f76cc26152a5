"""`cellkin compare`."""

from pathlib import Path
from typing import Annotated

import typer

import cellkin as ck
from cellkin.cli.options import OverwriteOption, ThreadsOption, make_option
from cellkin.cli.run import run_command
from cellkin.cli.summary import print_comparison


def compare_trees(
    context: typer.Context,
    estimated: Annotated[
        Path, typer.Argument(help="Estimated trees: a Newick, NEXUS or TreeData file, or a directory.")
    ],
    truth: Annotated[Path, typer.Argument(help="True trees, in any of those formats.")],
    out: Annotated[
        Path | None, make_option("DIR", "Also write per-colony scores and a report to this directory.")
    ] = None,
    threads: ThreadsOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Score estimated trees against true trees, on their shared colonies and cells."""
    from cellkin.io.newick import find_tree_files

    comparison = ck.compare(ck.read_trees(estimated), ck.read_trees(truth), threads=threads)
    if out is not None:
        from cellkin.report.reconstruction import render_comparison_report

        with run_command(context, find_tree_files([estimated, truth])) as run:
            comparison.write_files(run)
            run.write_file("report.html", render_comparison_report(comparison))
    print_comparison(comparison)
