"""The commands of `cellkin analyze`."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

import cellkin as ck
from cellkin.cli.analysis_run import (
    AnnotationsArgument,
    ColumnOption,
    DrawsOption,
    LayerOption,
    LevelOption,
    LineageArgument,
    TrustTreesOption,
    UnitOption,
    run_analysis,
)
from cellkin.cli.options import OutputOption, OverwriteOption, SeedOption, ThreadsOption, make_option

if TYPE_CHECKING:
    from cellkin.analysis.result import AnalysisResult

_SHARED_OPTIONS = ("draws", "trust_trees", "seed", "threads")

NeighborCountOption = Annotated[
    int | None, make_option("N", "Neighbors per cell. Default: 10, or a quarter of a smaller colony.")
]

app = typer.Typer(
    no_args_is_help=True, help="Answer biological questions from trees, with their uncertainty."
)


def _run[Result: AnalysisResult](
    context: typer.Context, analyze: Callable[..., Result], render_report: Callable[[Result], str]
) -> None:
    options = {name: context.params[name] for name in _SHARED_OPTIONS}
    run_analysis(context, partial(analyze, **options), render_report)


@app.command()
def heritability(
    context: typer.Context,
    lineage: LineageArgument,
    annotations: AnnotationsArgument,
    out: OutputOption,
    feature: Annotated[
        list[str] | None, make_option("NAME", "Column or gene to test. May be repeated. Default: all.")
    ] = None,
    layer: LayerOption = None,
    neighbor_count: NeighborCountOption = None,
    fdr: Annotated[float, make_option("Q", "False discovery rate at which features enter modules.")] = 0.05,
    draws: DrawsOption = None,
    trust_trees: TrustTreesOption = False,
    unit: UnitOption = "unknown",
    seed: SeedOption = 0,
    threads: ThreadsOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Test which genes or scores are inherited, and group them into modules."""
    from cellkin.report.analysis import render_heritability_report

    analyze = partial(
        ck.analysis.compute_heritability,
        annotations=annotations,
        features=feature,
        layer=layer,
        neighbor_count=neighbor_count,
        fdr=fdr,
    )
    _run(context, analyze, render_heritability_report)


@app.command()
def expansions(
    context: typer.Context,
    lineage: LineageArgument,
    out: OutputOption,
    min_cells: Annotated[int, make_option("N", "Minimum number of cells in an expansion.")] = 10,
    min_fraction: Annotated[
        float, make_option("P", "Minimum fraction of its colony in an expansion.")
    ] = 0.02,
    level: LevelOption = 0.95,
    draws: DrawsOption = None,
    trust_trees: TrustTreesOption = False,
    unit: UnitOption = "unknown",
    seed: SeedOption = 0,
    threads: ThreadsOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Find clades that grew more than neutral growth explains."""
    from cellkin.report.analysis import render_expansions_report

    analyze = partial(
        ck.analysis.detect_expansions, min_cells=min_cells, min_fraction=min_fraction, level=level
    )
    _run(context, analyze, render_expansions_report)


@app.command()
def fitness(
    context: typer.Context,
    lineage: LineageArgument,
    out: OutputOption,
    method: Annotated[
        str, make_option("M", "birth_death, lbi, or auto: the first if the trees have times.")
    ] = "auto",
    level: LevelOption = 0.95,
    draws: DrawsOption = None,
    trust_trees: TrustTreesOption = False,
    unit: UnitOption = "unknown",
    seed: SeedOption = 0,
    threads: ThreadsOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Estimate the relative growth rate of each cell's lineage."""
    from cellkin.report.analysis import render_fitness_report

    analyze = partial(ck.analysis.estimate_fitness, method=method, level=level)
    _run(context, analyze, render_fitness_report)


@app.command()
def growth(
    context: typer.Context,
    lineage: LineageArgument,
    out: OutputOption,
    sampling_fraction: Annotated[
        float | None, make_option("P", "Fraction of the living cells in the trees. Default: estimated.")
    ] = None,
    level: LevelOption = 0.95,
    draws: DrawsOption = None,
    trust_trees: TrustTreesOption = False,
    unit: UnitOption = "unknown",
    seed: SeedOption = 0,
    threads: ThreadsOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Count lineages through time, and estimate growth rates."""
    from cellkin.report.analysis import render_growth_report

    analyze = partial(ck.analysis.estimate_growth, sampling_fraction=sampling_fraction, level=level)
    _run(context, analyze, render_growth_report)


@app.command()
def coupling(
    context: typer.Context,
    lineage: LineageArgument,
    annotations: AnnotationsArgument,
    column: ColumnOption,
    out: OutputOption,
    permutations: Annotated[
        int | None, make_option("N", "Permutations of the labels. Default: 199 to 9,999, by size.")
    ] = None,
    size_exponent: Annotated[
        float, make_option("A", "Extra weight of small clades, from 0 (none) to 1.")
    ] = 0.5,
    draws: DrawsOption = None,
    trust_trees: TrustTreesOption = False,
    unit: UnitOption = "unknown",
    seed: SeedOption = 0,
    threads: ThreadsOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Test which cell types are closer relatives than chance."""
    from cellkin.report.analysis import render_coupling_report

    analyze = partial(
        ck.analysis.compute_fate_coupling,
        annotations=annotations,
        column=column,
        permutations=permutations,
        size_exponent=size_exponent,
    )
    _run(context, analyze, render_coupling_report)


@app.command()
def clades(
    context: typer.Context,
    lineage: LineageArgument,
    out: OutputOption,
    time: Annotated[float | None, make_option("T", "Time of the cut, from 0 (the founder) to 1.")] = None,
    count: Annotated[int | None, make_option("N", "Number of clades per colony.")] = None,
    draws: DrawsOption = None,
    trust_trees: TrustTreesOption = False,
    unit: UnitOption = "unknown",
    seed: SeedOption = 0,
    threads: ThreadsOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Assign cells to clades, at a time or by their number."""
    from cellkin.report.analysis import render_clades_report

    analyze = partial(ck.analysis.assign_clades, time=time, count=count)
    _run(context, analyze, render_clades_report)


@app.command()
def distances(
    context: typer.Context,
    lineage: LineageArgument,
    out: OutputOption,
    max_pairs: Annotated[int, make_option("N", "Sample this many pairs if there are more.")] = 1_000_000,
    level: LevelOption = 0.95,
    draws: DrawsOption = None,
    trust_trees: TrustTreesOption = False,
    unit: UnitOption = "unknown",
    seed: SeedOption = 0,
    threads: ThreadsOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Compute path lengths between cells."""
    from cellkin.report.analysis import render_distances_report

    analyze = partial(ck.analysis.compute_tree_distances, max_pairs=max_pairs, level=level)
    _run(context, analyze, render_distances_report)


@app.command()
def neighbors(
    context: typer.Context,
    lineage: LineageArgument,
    out: OutputOption,
    neighbor_count: NeighborCountOption = None,
    draws: DrawsOption = None,
    trust_trees: TrustTreesOption = False,
    unit: UnitOption = "unknown",
    seed: SeedOption = 0,
    threads: ThreadsOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """List the nearest relatives of each cell."""
    from cellkin.report.analysis import render_neighbors_report

    analyze = partial(ck.analysis.find_tree_neighbors, neighbor_count=neighbor_count)
    _run(context, analyze, render_neighbors_report)


@app.command()
def spatial(
    context: typer.Context,
    lineage: LineageArgument,
    annotations: AnnotationsArgument,
    out: OutputOption,
    columns: Annotated[
        str | None,
        make_option("X,Y", "Columns of the coordinates, or a key of obsm. Default: x,y or spatial."),
    ] = None,
    level: LevelOption = 0.95,
    draws: DrawsOption = None,
    trust_trees: TrustTreesOption = False,
    unit: UnitOption = "unknown",
    seed: SeedOption = 0,
    threads: ThreadsOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Relate the distance between cells to the time since their common ancestor."""
    from cellkin.report.analysis import render_spatial_report

    analyze = partial(
        ck.analysis.estimate_spatial_spread,
        annotations=annotations,
        columns=None if columns is None else columns.split(","),
        level=level,
    )
    _run(context, analyze, render_spatial_report)
