"""The commands `analyze transitions` and `analyze ancestors`."""

from typing import Annotated

import typer

import cellkin as ck
from cellkin.cli.analysis_run import (
    AnnotationsArgument,
    ColumnOption,
    LayerOption,
    LevelOption,
    LineageArgument,
    TrustTreesOption,
    UnitOption,
    run_analysis,
)
from cellkin.cli.options import OutputOption, OverwriteOption, SeedOption, ThreadsOption, make_option
from cellkin.cli.progress import show_progress


def count_transitions(
    context: typer.Context,
    lineage: LineageArgument,
    annotations: AnnotationsArgument,
    column: ColumnOption,
    out: OutputOption,
    founder_state: Annotated[
        str | None,
        make_option("LABEL", "Label of every founder, such as the primary site. Default: inferred."),
    ] = None,
    unit: UnitOption = "unknown",
    draws: Annotated[
        int | None, make_option("N", "Posterior draws. Default: 400, fewer for large inputs.")
    ] = None,
    trust_trees: TrustTreesOption = False,
    level: LevelOption = 0.95,
    seed: SeedOption = 0,
    threads: ThreadsOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Count and time the transitions between tissues or cell types, with ancestral states and plasticity."""
    from cellkin.analysis.lineage import LineageLike
    from cellkin.analysis.transitions import Transitions
    from cellkin.report.transitions import render_transition_report

    def analyze_lineage(trees: LineageLike) -> Transitions:
        with show_progress("Sampling") as progress:
            return ck.analysis.count_transitions(
                trees,
                annotations,
                column=column,
                founder_state=founder_state,
                draws=draws,
                trust_trees=trust_trees,
                level=level,
                seed=seed,
                threads=threads,
                progress=progress,
            )

    run_analysis(context, analyze_lineage, render_transition_report)


def estimate_ancestral_values(
    context: typer.Context,
    lineage: LineageArgument,
    annotations: AnnotationsArgument,
    column: Annotated[str, make_option("NAME", "Column or gene that holds the values.")],
    out: OutputOption,
    layer: LayerOption = None,
    unit: UnitOption = "unknown",
    draws: Annotated[int | None, make_option("N", "Posterior trees per colony. Default: 20.")] = None,
    trust_trees: TrustTreesOption = False,
    level: LevelOption = 0.95,
    seed: SeedOption = 0,
    threads: ThreadsOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Estimate the ancestral values of a gene or score."""
    from cellkin.report.transitions import render_ancestral_value_report

    run_analysis(
        context,
        lambda trees: ck.analysis.estimate_ancestral_values(
            trees,
            annotations,
            column=column,
            layer=layer,
            draws=draws,
            trust_trees=trust_trees,
            level=level,
            seed=seed,
            threads=threads,
        ),
        render_ancestral_value_report,
    )
