"""The subcommands of `cellkin simulate` for lineage recorders."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import cellkin as ck
from cellkin._util.formatting import format_colony_count
from cellkin._util.validation import validate_choice
from cellkin.cli.options import (
    NoiseLevelsOption,
    OutputOption,
    OverwriteOption,
    SeedOption,
    ThreadsOption,
    load_noise_levels,
    make_option,
    parse_assignment,
)
from cellkin.cli.progress import show_progress
from cellkin.cli.run import run_command
from cellkin.errors import InputError

if TYPE_CHECKING:
    from cellkin.simulate.experiment import Experiment, Simulation
    from cellkin.simulate.genealogies import Genealogy

MissingCountOption = Annotated[int, make_option("N", "Number of cells removed from every colony.")]

# The name in `ck.simulate` of the class of each stage. The classes are imported on first use.
_GENEALOGY_CLASS_NAMES = {"synchronous": "Synchronous", "cycles": "CellCycles", "sparse": "Sparse"}
_RECORDER_CLASS_NAMES = {"scratchpads": "Scratchpads", "edits": "Edits"}
_READOUT_CLASS_NAMES = {"ideal": "Ideal", "dropout": "Dropout", "smfish": "SmFish"}


def simulate_colonies(
    context: typer.Context,
    out: OutputOption,
    colonies: Annotated[int, make_option("N", "Number of colonies.")] = 108,
    generations: Annotated[int, make_option("G", "Number of synchronous divisions.")] = 3,
    barcodes: Annotated[int, make_option("N", "Number of distinct barcodes.")] = 13,
    collapse: Annotated[float, make_option("P", "Mean collapse probability per generation.")] = 0.1,
    integrations: Annotated[int, make_option("N", "Number of scratchpads per barcode.")] = 2,
    missing: MissingCountOption = 0,
    noise: Annotated[
        str,
        make_option(
            "SOURCES",
            "Enabled noise sources, among collapse, grna, cas9, expression, integrations and smfish. "
            "Examples: collapse+smfish, all-expression, none.",
        ),
    ] = "all",
    levels: NoiseLevelsOption = None,
    seed: SeedOption = 0,
    threads: ThreadsOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Simulate MEMOIR colonies with transcript counts. The defaults follow Frieda et al. (2017)."""
    from cellkin.simulate.memoir import build_memoir_experiment

    experiment = build_memoir_experiment(
        generations=generations,
        barcodes=barcodes,
        collapse=collapse,
        integrations=integrations,
        missing=missing,
        noise=noise,
        levels=load_noise_levels(levels),
    )
    _run_simulation(experiment, context, [levels / "run.json"] if levels else [])


def simulate_sparse_trees(
    context: typer.Context,
    out: OutputOption,
    leaves: Annotated[int, make_option("N", "Number of leaves per tree.")] = 50,
    scratchpads: Annotated[int, make_option("N", "Number of scratchpads.")] = 100,
    rate: Annotated[float, make_option("R", "Collapse rate of each lineage, per generation.")] = 0.5,
    depth: Annotated[
        float | None, make_option("D", "Required mean number of collapses per leaf, within 0.25.")
    ] = None,
    colonies: Annotated[int, make_option("N", "Number of trees.")] = 1,
    seed: SeedOption = 0,
    threads: ThreadsOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Simulate trees of collapse events, for recorders that collapse less often than cells divide."""
    from cellkin.simulate.sparse import build_sparse_experiment

    experiment = build_sparse_experiment(leaves=leaves, scratchpads=scratchpads, rate=rate, depth=depth)
    mean_depth = _run_simulation(experiment, context)
    # A very shallow tree has no full equivalent, which is no fault of the finished simulation.
    with suppress(InputError):
        full_size = ck.simulate.full_equivalent(leaves, mean_depth)
        typer.echo(
            f"The equivalent full tree has {full_size.generations} generations "
            f"and collapse rate {full_size.rate:.2g}."
        )


def simulate_composed_experiment(
    context: typer.Context,
    out: OutputOption,
    genealogy: Annotated[
        str,
        make_option(
            "STAGE", "synchronous, cycles, sparse or a Newick file. Example: cycles:cells=250,death=0.1."
        ),
    ] = "synchronous",
    recorder: Annotated[
        str, make_option("STAGE", "scratchpads or edits. Example: edits:sites=30,rate=0.1,silencing=0.02.")
    ] = "edits",
    readout: Annotated[
        str, make_option("STAGE", "ideal, dropout or smfish. Example: dropout:rate=0.1.")
    ] = "ideal",
    colonies: Annotated[
        int | None, make_option("N", "Number of colonies. Default: 1, or one per tree in the Newick file.")
    ] = None,
    missing: MissingCountOption = 0,
    loss: Annotated[float, make_option("P", "Probability that each remaining cell is lost.")] = 0,
    seed: SeedOption = 0,
    threads: ThreadsOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Simulate any combination of genealogy, recorder and readout, including CRISPR recorders."""
    from cellkin.simulate.experiment import Experiment

    tree_files = [Path(genealogy)] if Path(genealogy).is_file() else []
    experiment = Experiment(
        _read_genealogy(tree_files, colonies)
        if tree_files
        else _parse_stage("--genealogy, if it is not a file,", genealogy, _GENEALOGY_CLASS_NAMES),
        _parse_stage("--recorder", recorder, _RECORDER_CLASS_NAMES),
        _parse_stage("--readout", readout, _READOUT_CLASS_NAMES),
        missing=missing,
        loss=loss,
    )
    _run_simulation(experiment, context, tree_files)


def estimate_noise_levels(
    context: typer.Context,
    out: OutputOption,
    files: Annotated[list[Path] | None, typer.Argument(help="Readout tables of transcript counts.")] = None,
    cells: Annotated[
        Path | None,
        make_option("FILE", "Table with one row per cell and a colony column. Default: the readout tables."),
    ] = None,
    grna: Annotated[str | None, make_option("COLUMN", "Column of gRNA reporter levels.")] = None,
    cas9: Annotated[str | None, make_option("COLUMN", "Column of Cas9 transcript counts.")] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Estimate noise levels from measured colonies, for --levels."""
    from cellkin.io.recordings import RecordingFiles
    from cellkin.report.design import render_noise_page

    counts: Any = ck.read_recording(files) if files else None
    levels = ck.simulate.measure_noise(counts, cells=cells, grna=grna, cas9=cas9)
    input_files = [*(RecordingFiles(files).files if files else []), *([cells] if cells else [])]
    with run_command(context, input_files) as run:
        levels.write_files(run)
        run.write_file("report.html", render_noise_page(levels, counts))
    typer.echo(f"The estimates are in {out / 'measured.csv'}. To simulate with them, pass --levels {out}.")


def _read_genealogy(tree_files: list[Path], colony_count: int | None) -> Genealogy:
    """Read fixed trees. A single tree is replicated if several colonies are requested."""
    trees = ck.read_trees(tree_files)
    return next(iter(trees.values())) if len(trees) == 1 and colony_count not in (None, 1) else trees


def _parse_stage(option_name: str, text: str, class_names: Mapping[str, str]) -> Any:
    """Construct a stage from its kind and its arguments, such as `edits:sites=30,rate=0.1`."""
    kind, _, argument_text = text.partition(":")
    stage_class = getattr(
        ck.simulate, class_names[validate_choice(option_name, kind.strip().lower(), class_names)]
    )
    arguments = dict(parse_assignment(kind, item) for item in argument_text.split(",") if item.strip())
    parameter_names = [field.name for field in fields(stage_class)]
    for name in arguments:
        if name not in parameter_names:
            raise InputError(
                f"{kind} has no parameter {name!r}; valid parameters: {', '.join(parameter_names) or 'none'}"
            )
    if stage_class is ck.simulate.Sparse and "leaves" not in arguments:
        raise InputError("--genealogy sparse requires the parameter leaves, as in sparse:leaves=50")
    return stage_class(**arguments)


def _run_simulation(
    experiment: Experiment, context: typer.Context, input_files: Iterable[Path] = ()
) -> float:
    """Stream the simulation into the output directory in chunks, and return the mean edit count per cell."""
    from cellkin.report.simulation import render_simulation_page
    from cellkin.simulate.experiment import write_simulation

    colony_count = experiment.resolve_colony_count(context.params["colonies"])
    cell_count = 0
    edit_count = 0.0
    with run_command(context, input_files) as run, show_progress("Simulating") as report_progress:

        def iter_chunks() -> Iterator[Simulation]:
            nonlocal cell_count, edit_count
            for colony_indices in experiment.iter_chunks(colony_count):
                chunk = experiment.simulate_colonies(
                    colony_indices, context.params["seed"], context.params["threads"]
                )
                if colony_indices.start == 0:
                    page = render_simulation_page(chunk, colony_count, run.manifest["settings"])
                    run.write_file("report.html", page)
                cell_count += chunk.colonies["cells"].sum()
                edit_count += chunk.colonies["cells"] @ chunk.colonies["depth"]
                yield chunk
                report_progress(colony_indices.stop / colony_count)

        write_simulation(iter_chunks(), run)
    mean_depth = edit_count / cell_count
    typer.echo(f"Simulated {cell_count:,} cells in {format_colony_count(colony_count)}.")
    typer.echo(f"The mean depth is {mean_depth:.2f} edits per cell.")
    typer.echo(f"The readout is in {run.path / 'readout.csv'}, and the true trees are in truth.nwk.")
    return mean_depth
