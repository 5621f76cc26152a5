"""`cellkin demo`."""

from pathlib import Path

import typer

import cellkin as ck
from cellkin.cli.options import OutputOption, OverwriteOption, SeedOption, ThreadsOption
from cellkin.cli.run import run_command
from cellkin.cli.summary import exit_on_failures, print_run_summary

# The size of the MEMOIR experiment of Frieda et al. (2017).
_COLONY_COUNT = 108
_GENERATION_COUNT = 3
# Probabilities per generation, from low to high and from high to low.
_SWITCHING_RATES = (0.10, 0.04)
# The proportions of cells that divided 0 to 4 times, in three animals.
_DIVISION_PROPORTIONS = (
    (0.1, 0.15, 0.3, 0.3, 0.15),
    (0.05, 0.15, 0.25, 0.35, 0.2),
    (0.1, 0.2, 0.3, 0.3, 0.1),
)


def run_demo(
    context: typer.Context,
    out: OutputOption,
    seed: SeedOption = 0,
    threads: ThreadsOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Reconstruct and analyze 108 simulated MEMOIR colonies, and count divisions in simulated tubes."""
    from cellkin.io.recordings import RecordingFiles
    from cellkin.pipeline.reconstruction import ReconstructionPipeline
    from cellkin.reconstruction.plan import ReconstructionPlan
    from cellkin.report.reconstruction import render_reconstruction_report
    from cellkin.tables.spreadsheet import encode_csv

    simulation = ck.simulate.colonies(_COLONY_COUNT, seed=seed, generations=_GENERATION_COUNT)
    expression = ck.switching.simulate(
        simulation.trees, unit="generations", rates=_SWITCHING_RATES, seed=seed
    )
    plan = ReconstructionPlan.from_options(method="auto", generations=_GENERATION_COUNT, seed=seed)
    with run_command(context) as run:
        run.write_file("readout.csv", encode_csv(simulation.recording.to_frame()))
        run.write_file("truth.nwk", simulation.trees.to_newick())
        run.write_file("expression.csv", encode_csv(expression))
        files = RecordingFiles(run.get_staging_path("readout.csv"))
        summary = ReconstructionPipeline(files, plan, run, truth=simulation.trees, threads=threads).run()
        run.write_file("report.html", render_reconstruction_report(summary))
    typer.echo(
        f"Simulated {_COLONY_COUNT} colonies into {out / 'readout.csv'}; their true trees are in truth.nwk."
    )
    print_run_summary(summary, out)
    exit_on_failures(summary, out)
    _analyze_trees(out, seed, threads)
    _count_divisions(out, seed)


def _analyze_trees(out: Path, seed: int, threads: int | None) -> None:
    from cellkin.io.run_directory import add_run_file
    from cellkin.report.switching import render_switching_report

    run = ck.load(out)
    result = ck.switching.infer(run, out / "expression.csv", gene="Esrrb", seed=seed, threads=threads)
    report_path = add_run_file(out, "switching.html", render_switching_report(result))
    explorer_path = add_run_file(out, "explorer.html", ck.view(run, result).html)
    typer.echo(
        f"\n{result}\nThe true values are {_SWITCHING_RATES[0]} and {_SWITCHING_RATES[1]}. "
        f"Open {report_path}, and {explorer_path} to see the states on the trees."
    )


def _count_divisions(out: Path, seed: int) -> None:
    from cellkin.io.run_directory import add_run_file
    from cellkin.report.dilution import render_dilution_report

    animals = [
        ck.dilution.simulate(proportions, seed=seed ^ index)
        for index, proportions in enumerate(_DIVISION_PROPORTIONS)
    ]
    result = ck.dilution.fit([animal.sample for animal in animals], control=animals[0].control)
    estimates = ", ".join(f"{value:.2f}" for value in result.replicates["fold_change"])
    true_values = ", ".join(f"{animal.fold_change:.2f}" for animal in animals)
    report_path = add_run_file(out, "divisions.html", render_dilution_report(result))
    typer.echo(
        f"\nDivision counting: three simulated dye-labeled samples grew {estimates} fold; "
        f"the true values are {true_values}.\nOpen {report_path} to see the fitted peaks."
    )
