"""The commands `switching` and `simulate expression`."""

import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

import cellkin as ck
from cellkin.cli.analysis_run import LayerOption
from cellkin.cli.options import (
    OutputOption,
    OverwriteOption,
    SeedOption,
    ThreadsOption,
    make_flag,
    make_option,
    parse_number_list,
)
from cellkin.cli.progress import show_progress
from cellkin.cli.run import run_command
from cellkin.cli.summary import PARTIAL_FAILURE_EXIT_STATUS
from cellkin.errors import CellkinWarning, InputError

_UNIT_OPTION = make_option(
    "U", "Unit of the given trees: generations (integer lengths, or else one per branch) or time."
)
DurationOption = Annotated[
    float | None, make_option("T", "Duration of the experiment, for the trees of a timed reconstruction.")
]


def infer_switching_rates(
    context: typer.Context,
    expression: Annotated[
        Path, typer.Argument(help="Table with the columns colony, cell and the gene, or an AnnData file.")
    ],
    out: OutputOption,
    gene: Annotated[
        list[str] | None,
        make_option("G", "Column of raw transcript counts or state labels. May be repeated."),
    ] = None,
    all_genes: Annotated[bool, make_flag("--all-genes", "Analyze every gene or column.")] = False,
    run: Annotated[
        Path | None,
        make_option("DIR", "Output directory of a reconstruction, whose trees are inferred with the states."),
    ] = None,
    trees: Annotated[
        list[Path] | None,
        make_option("FILE", "True trees. With --run, they replace it for their colonies. May be repeated."),
    ] = None,
    unit: Annotated[str | None, _UNIT_OPTION] = None,
    duration: DurationOption = None,
    generation_time: Annotated[
        float | None,
        make_option("T", "Duration of one cell cycle. Converts generations to time, or replaces --duration."),
    ] = None,
    method: Annotated[
        str, make_option("M", "Estimator for rates.csv: likelihood, pairs or decay. The report shows all.")
    ] = "likelihood",
    states: Annotated[
        int | None, make_option("N", "Number of states to fit to the counts. Default: 2.")
    ] = None,
    labels: Annotated[bool, make_flag("--labels", "Read the numbers of the column as state labels.")] = False,
    layer: LayerOption = None,
    group_column: Annotated[
        str | None, make_option("NAME", "Column with the condition of each colony. Compares their rates.")
    ] = None,
    founders: Annotated[
        str, make_option("F", "States of the founders: steady, free (estimated), or auto to test which.")
    ] = "auto",
    founder_state: Annotated[
        str | None, make_option("STATE", "State of every founder, as after a sort.")
    ] = None,
    forbid: Annotated[
        list[str] | None, make_option("FROM:TO", "Transition whose rate is 0. May be repeated.")
    ] = None,
    state_growth: Annotated[
        bool, make_flag("--state-growth", "Give each state its own division rate.")
    ] = False,
    level: Annotated[float, make_option("P", "Confidence level of the intervals, in (0, 1).")] = 0.95,
    degree: Annotated[
        int | None,
        make_option("U", "Relatives for pairs and decay: 1 for sisters, 2 for first cousins. Default: 3."),
    ] = None,
    resamples: Annotated[
        int | None,
        make_option(
            "N", "Number of bootstrap replicates and permutations for pairs and decay. Default: up to 1,000."
        ),
    ] = None,
    trust_trees: Annotated[
        bool, make_flag("--trust-trees", "Treat the best trees of --run as true, which inflates the rates.")
    ] = False,
    seed: SeedOption = 0,
    threads: ThreadsOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Estimate the rates at which cells switch between expression states."""
    from cellkin.io.newick import find_tree_files
    from cellkin.io.run_directory import MANIFEST_NAME
    from cellkin.report.switching import render_switching_report

    if bool(gene) == all_genes:
        raise InputError("exactly one of --gene and --all-genes is required; pass the column to analyze")
    genes = gene[0] if gene and len(gene) == 1 else gene or None
    forbidden_transitions = [_parse_transition(text) for text in forbid or ()]
    given_trees = ck.read_trees(trees) if trees else None
    lineage = given_trees if run is None else ck.load(run)
    if lineage is None:
        raise InputError(
            "--run or --trees is required; pass a reconstruction's directory, or trees with --unit"
        )
    inputs = [expression, *([run / MANIFEST_NAME] if run else []), *(find_tree_files(trees) if trees else [])]
    # `infer` validates the unit.
    rate_unit: Any = unit
    with run_command(context, inputs) as run_directory:
        # The warnings repeat the notes, which are printed with the result.
        with (
            warnings.catch_warnings(action="ignore", category=CellkinWarning),
            show_progress("Fitting") as progress,
        ):
            result = ck.switching.infer(
                lineage,
                expression,
                gene=genes,
                unit=rate_unit,
                method=method,
                level=level,
                states=states,
                labels=labels or None,
                layer=layer,
                group_column=group_column,
                founders=founders,
                founder_state=founder_state,
                forbidden_transitions=forbidden_transitions,
                state_growth=state_growth,
                duration=duration,
                generation_time=generation_time,
                true_trees=None if run is None else given_trees,
                trust_trees=trust_trees,
                all_methods=isinstance(genes, str),
                degree=degree,
                resamples=resamples,
                seed=seed,
                threads=threads,
                progress=progress,
            )
        result.write_files(run_directory)
        run_directory.write_file("report.html", render_switching_report(result))
    typer.echo(result)
    typer.echo(f"Report: {out / 'report.html'}")
    if result.failures is not None and len(result.failures):
        typer.echo(
            f"cellkin: {len(result.failures):,} fits gave no rates; see {out / 'failures.csv'}", err=True
        )
        raise typer.Exit(PARTIAL_FAILURE_EXIT_STATUS)
    if result.rates.empty:
        typer.echo("cellkin: there are no rates; the notes give the reason", err=True)
        raise typer.Exit(PARTIAL_FAILURE_EXIT_STATUS)


def _parse_transition(text: str) -> list[str]:
    if len(states := text.split(":")) != 2:
        raise InputError(f"--forbid takes FROM:TO, as in high:low; got {text!r}")
    return states


def simulate_expression(
    context: typer.Context,
    trees: Annotated[list[Path], typer.Argument(help="Newick files, with one tree per line.")],
    unit: Annotated[str, _UNIT_OPTION],
    out: OutputOption,
    gene: Annotated[str, make_option("G", "Name of the column of counts.")] = "Esrrb",
    rates: Annotated[
        str, make_option("R,R", "Rate of each transition: low to high, then high to low.")
    ] = "0.1,0.04",
    means: Annotated[str, make_option("M,M", "Mean count of each state, in increasing order.")] = "12.5,80",
    sizes: Annotated[str, make_option("S,S", "Negative binomial size parameter of each state.")] = "1.5,6",
    duration: DurationOption = None,
    founder_state: Annotated[
        str | None, make_option("STATE", "State of every founder. Default: the stationary distribution.")
    ] = None,
    seed: SeedOption = 0,
    overwrite: OverwriteOption = False,
) -> None:
    """Simulate switching states and a gene's counts on trees, and write expression.csv."""
    from cellkin.io.newick import find_tree_files
    from cellkin.tables.spreadsheet import encode_csv

    options: dict[str, Any] = {
        "unit": unit,
        "founder_state": founder_state,
        "rates": parse_number_list("--rates", rates),
        "means": parse_number_list("--means", means),
        "sizes": parse_number_list("--sizes", sizes),
    }
    table = ck.switching.simulate(ck.read_trees(trees), gene=gene, duration=duration, seed=seed, **options)
    with run_command(context, find_tree_files(trees)) as run_directory:
        run_directory.write_file("expression.csv", encode_csv(table))
    typer.echo(f"Simulated {gene} in {len(table):,} cells: {out / 'expression.csv'}")
