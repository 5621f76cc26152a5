"""Terminal output of the `reconstruct`, `demo` and `compare` commands."""

from pathlib import Path
from typing import TYPE_CHECKING

import typer

from cellkin._util.formatting import format_colony_count, format_list

if TYPE_CHECKING:
    from cellkin.comparison.result import Comparison
    from cellkin.pipeline.summary import RunSummary

PARTIAL_FAILURE_EXIT_STATUS = 3
_MAX_LISTED_ITEMS = 10


def print_run_summary(summary: RunSummary, output_directory: Path) -> None:
    for line in (*summary.input_descriptions[:_MAX_LISTED_ITEMS], *summary.notes):
        typer.echo(line)
    confidences = summary.confidences
    confidence_text = f"; mean confidence {confidences.mean():.3f}" if len(confidences) else ""
    typer.echo(
        f"Reconstructed {format_colony_count(summary.colony_count)} ({summary.cell_count:,} cells) "
        f"by {summary.settings.method}{confidence_text}."
    )
    for sentence in summary.reliability.describe_clades():
        typer.echo(sentence)
    if summary.comparison is not None:
        print_comparison(summary.comparison)
    typer.echo(
        f"The trees are in {output_directory / 'trees.nwk'}. "
        f"Open {output_directory / 'report.html'} to view them."
    )


def exit_on_failures(summary: RunSummary, output_directory: Path) -> None:
    """If any colony failed, print the first reasons and exit with `PARTIAL_FAILURE_EXIT_STATUS`."""
    if not summary.failures:
        return
    for failure in summary.failures[:_MAX_LISTED_ITEMS]:
        typer.echo(f"cellkin: colony {failure.colony!r}: {failure.reason}", err=True)
    failed_colonies = format_colony_count(len(summary.failures))
    typer.echo(f"cellkin: {failed_colonies} failed; see {output_directory / 'failures.csv'}", err=True)
    raise typer.Exit(PARTIAL_FAILURE_EXIT_STATUS)


def print_comparison(comparison: Comparison) -> None:
    typer.echo(f"Mean scores over {format_colony_count(len(comparison.scores))} with both trees:")
    for score, row in comparison.summary.dropna(subset="mean").iterrows():
        typer.echo(f"  {score:<24}{row['mean']:.3f}  {row['meaning']}")
    for side, entries in comparison.unmatched.groupby("only_in"):
        is_colony = entries["cell"] == ""
        qualified_cells = entries["colony"] + "/" + entries["cell"]
        names_by_label = {"Colonies": entries["colony"][is_colony], "Cells": qualified_cells[~is_colony]}
        for label, names in names_by_label.items():
            if len(names):
                listed_names = format_list(names.tolist(), _MAX_LISTED_ITEMS)
                typer.echo(f"{label} only in the {side} trees, not scored: {listed_names}")
