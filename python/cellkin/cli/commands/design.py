"""The `cellkin design` command."""

from typing import Annotated, Any

import typer

import cellkin as ck
from cellkin.cli.options import (
    NoiseLevelsOption,
    OutputOption,
    OverwriteOption,
    SchedulerOption,
    SeedOption,
    ThreadsOption,
    load_noise_levels,
    make_option,
    parse_number_list,
)
from cellkin.cli.progress import show_progress
from cellkin.cli.run import run_command

_MAX_PRINTED_ROW_COUNT = 12
_NUMERIC_SWEEP_PARAMETERS = (
    "barcodes",
    "collapse",
    "generations",
    "integrations",
    "missing",
    "leaves",
    "depth",
    "cells",
    "sites",
    "rate",
    "cassette",
    "deletion",
    "ordered",
    "dropout",
    "misread",
    "ambiguous",
    "doublets",
    "growth_sd",
)


def evaluate_designs(
    context: typer.Context,
    out: OutputOption,
    barcodes: Annotated[
        str | None, make_option("LIST", "Number of distinct barcodes. Default: 13, or 100 for sparse trees.")
    ] = None,
    collapse: Annotated[
        str | None, make_option("LIST", "Mean collapse probability per generation. Default: 0.1.")
    ] = None,
    generations: Annotated[
        str | None, make_option("LIST", "Number of synchronous divisions. Default: 3.")
    ] = None,
    integrations: Annotated[
        str | None, make_option("LIST", "Number of scratchpads per barcode. Default: 2.")
    ] = None,
    missing: Annotated[
        str | None, make_option("LIST", "Number of cells removed from every colony. Default: 0.")
    ] = None,
    noise: Annotated[
        str | None,
        make_option(
            "LIST", "Enabled noise sources, such as all,all-expression,collapse+smfish. Default: all."
        ),
    ] = None,
    leaves: Annotated[str | None, make_option("LIST", "Number of leaves. This selects sparse trees.")] = None,
    depth: Annotated[
        str | None, make_option("LIST", "Mean number of collapses per leaf of sparse trees. Default: any.")
    ] = None,
    cells: Annotated[
        str | None, make_option("LIST", "Number of cells per colony. This selects a CRISPR recorder.")
    ] = None,
    sites: Annotated[str | None, make_option("LIST", "Number of CRISPR sites. Default: 30.")] = None,
    rate: Annotated[
        str | None, make_option("LIST", "Edit probability per site and generation. Default: 0.1.")
    ] = None,
    cassette: Annotated[str | None, make_option("LIST", "Number of sites per cassette. Default: 3.")] = None,
    deletion: Annotated[
        str | None, make_option("LIST", "Probability that an edit spans several sites. Default: 0.")
    ] = None,
    ordered: Annotated[
        str | None, make_option("LIST", "1 if cassettes are ordered tapes. Default: 0.")
    ] = None,
    dropout: Annotated[
        str | None, make_option("LIST", "Probability that a cassette is missing. Default: 0.1.")
    ] = None,
    misread: Annotated[
        str | None, make_option("LIST", "Probability that a call is wrong. Default: 0.")
    ] = None,
    ambiguous: Annotated[
        str | None, make_option("LIST", "Probability that a call is ambiguous. Default: 0.")
    ] = None,
    doublets: Annotated[
        str | None, make_option("LIST", "Probability that a cell is a doublet. Default: 0.")
    ] = None,
    growth_sd: Annotated[
        str | None, make_option("LIST", "SD of the change in log growth rate per division. Default: 0.")
    ] = None,
    method: Annotated[
        str | None,
        make_option("LIST", "Reconstruction method. Default: auto, or parsimony for sparse trees."),
    ] = None,
    levels: NoiseLevelsOption = None,
    colonies: Annotated[
        int | None,
        make_option("N", "Number of colonies per design. Default: 1000, 100 with --leaves, 10 with --cells."),
    ] = None,
    target: Annotated[float, make_option("A", "Required accuracy, in [0, 1].")] = 0.9,
    seed: SeedOption = 0,
    threads: ThreadsOption = None,
    scheduler: SchedulerOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Estimate the accuracy of recorder designs, and find the smallest that reaches a target.

    Every combination of values is simulated. A LIST is one value, comma-separated values such as 5,10,20,
    or an inclusive range START:STOP:STEP such as 0.05:0.3:0.05.

    Repeat the same command to resume an interrupted sweep.
    """
    from cellkin._util.executors import connect_scheduler
    from cellkin.io.storage import store_value
    from cellkin.report.design import render_design_files

    numeric_values: dict[str, Any] = {
        name: parse_number_list(f"--{name.replace('_', '-')}", context.params[name])
        for name in _NUMERIC_SWEEP_PARAMETERS
    }
    noise_levels = load_noise_levels(levels)
    with (
        run_command(context, [levels / "run.json"] if levels else []) as run,
        connect_scheduler(scheduler) as executor,
        show_progress("Evaluating designs") as report_progress,
    ):
        result = ck.design(
            **numeric_values,
            noise=_parse_name_list(noise),
            method=_parse_name_list(method),
            levels=noise_levels,
            colonies=colonies,
            target=target,
            seed=seed,
            threads=threads,
            executor=executor,
            progress=report_progress,
            checkpoint_directory=run.checkpoint_directory,
        )
        result.write_files(run)
        store_value(result.smallest, "smallest", run)
        for file_name, content in render_design_files(result).items():
            run.write_file(file_name, content)
    if len(result.table) <= _MAX_PRINTED_ROW_COUNT:
        columns = [*result.swept_parameters, "accuracy", "standard_error"]
        typer.echo(result.table[columns].round(3).to_string(index=False))
    typer.echo(result.summary_text)
    typer.echo(f"The table is in {out / 'table.csv'}, and the report is in {out / 'report.html'}.")


def _parse_name_list(text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",")]
