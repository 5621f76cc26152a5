"""`cellkin reconstruct`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import cellkin as ck
from cellkin.cli.options import (
    OutputOption,
    OverwriteOption,
    SchedulerOption,
    SeedOption,
    ThreadsOption,
    make_flag,
    make_option,
    parse_assignment,
)
from cellkin.cli.progress import show_progress
from cellkin.cli.run import run_command
from cellkin.cli.summary import exit_on_failures, print_run_summary
from cellkin.errors import InputError
from cellkin.reconstruction.registry import format_method_help, format_supporting_methods


def _describe_option(option: str, description: str) -> str:
    """Return the help text of a method-specific option, which names the methods that accept it."""
    return f"{description} For {format_supporting_methods(option)}."


def _make_method_option(option: str, metavar: str, description: str) -> Any:
    return make_option(metavar, _describe_option(option, description))


def _make_sampler_option(metavar: str, description: str) -> Any:
    return _make_method_option("sampler", metavar, description)


def reconstruct_trees(
    context: typer.Context,
    files: Annotated[
        list[Path],
        typer.Argument(
            help="Readout tables (CSV, TSV, gzip, Parquet, xlsx), .h5ad, .h5td, .zarr, or directories."
        ),
    ],
    out: OutputOption,
    method: Annotated[str, make_option("M", format_method_help())] = "auto",
    generations: Annotated[
        str | None,
        make_option("G", "Number of synchronous divisions: an integer, or a table of colony, generations."),
    ] = None,
    unedited: Annotated[
        str | None, make_option("S", "Symbol of an unedited site. Required for packed states.")
    ] = None,
    sites: Annotated[str | None, make_option("NAMES", "Site columns, as r1,r2,r3 or 'r*'.")] = None,
    colony_column: Annotated[
        str | None,
        make_option(
            "NAME", "Column that names the colony, several as mouse,clone, or none for one per file."
        ),
    ] = None,
    truth: Annotated[
        list[Path] | None, make_option("TREES", "True trees to score against; may be repeated.")
    ] = None,
    topology: Annotated[
        Path | None,
        _make_method_option("topology", "TREES", "Keep the clades of these trees, and date and score them."),
    ] = None,
    binary: Annotated[bool, make_flag("--binary", "Resolve every polytomy, even without support.")] = False,
    bootstrap: Annotated[
        int | None,
        _make_method_option(
            "bootstrap", "N", "Bootstrap replicates. By default, only colonies of up to 200 cells get them."
        ),
    ] = None,
    metric: Annotated[
        str | None, _make_method_option("metric", "NAME", "Distance metric between cells.")
    ] = None,
    costs: Annotated[
        str | None,
        _make_method_option("costs", "C", "State change costs: irreversible (default), fitch, or a table."),
    ] = None,
    model: Annotated[
        Path | None,
        _make_method_option("model", "FILE", "model.json of an earlier run, to skip model estimation."),
    ] = None,
    fix: Annotated[
        list[str] | None,
        _make_method_option("fixed", "NAME=VALUE", "Fix a model parameter; may be repeated."),
    ] = None,
    site_model: Annotated[
        str | None,
        _make_method_option(
            "site_model", "NAME", "characters, deletions, tapes or counts. Detected by default."
        ),
    ] = None,
    priors: Annotated[
        str | None,
        _make_method_option(
            "priors",
            "FILE",
            "Edit outcome probabilities, by site and state or by allele; or estimate, for an allele table.",
        ),
    ] = None,
    scores: Annotated[
        Path | None, make_option("FILE", "Per-state log-likelihoods from an imaging recorder.")
    ] = None,
    shared_alphabet: Annotated[
        bool, make_flag("--shared-alphabet", "Each state denotes the same edit in every colony.")
    ] = False,
    samples: Annotated[
        int, _make_method_option("samples", "N", "Also write N tree draws per colony to samples.csv.")
    ] = 0,
    ancestors: Annotated[
        bool,
        make_flag(
            "--ancestors", _describe_option("ancestors", "Also write ancestral states to ancestors.csv.")
        ),
    ] = False,
    chains: Annotated[int | None, _make_sampler_option("N", "Number of MCMC chains per colony.")] = None,
    burn_in: Annotated[int | None, _make_sampler_option("N", "Sweeps that each chain discards.")] = None,
    sweeps: Annotated[
        int | None, _make_sampler_option("N", "Sweeps per chain before the first convergence check.")
    ] = None,
    thinning: Annotated[int | None, _make_sampler_option("N", "Sweeps between retained trees.")] = None,
    max_disagreement: Annotated[
        float | None, _make_sampler_option("X", "Convergence threshold on the disagreement between chains.")
    ] = None,
    seed: SeedOption = 0,
    threads: ThreadsOption = None,
    scheduler: SchedulerOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Reconstruct a lineage tree for each colony.

    Repeat the same command to resume an interrupted run. The exit status is 2 for invalid input, and 3 if
    some colonies have no tree.
    """
    from cellkin._util.executors import connect_scheduler
    from cellkin.io.newick import find_tree_files
    from cellkin.io.recordings import RecordingFiles
    from cellkin.pipeline.reconstruction import ReconstructionPipeline
    from cellkin.reconstruction.generations import parse_generation_rule, read_generations
    from cellkin.reconstruction.plan import ReconstructionPlan
    from cellkin.reconstruction.sampler_settings import SamplerSettings
    from cellkin.report.reconstruction import render_reconstruction_report
    from cellkin.site_models.priors import ESTIMATE

    generations_value = _parse_generations(generations)
    generation_rule = (
        read_generations(generations_value)
        if isinstance(generations_value, Path)
        else parse_generation_rule(generations_value)
    )
    costs_path = Path(costs) if costs is not None and Path(costs).is_file() else None
    sampler = SamplerSettings(
        chain_count=chains,
        burn_in_sweeps=burn_in,
        sampling_sweeps=sweeps,
        thinning_interval=thinning,
        max_disagreement=max_disagreement,
    )
    priors_path = None if priors is None or priors == ESTIMATE else Path(priors)
    plan = ReconstructionPlan.from_options(
        method=method,
        generations=generation_rule,
        seed=seed,
        binary=binary,
        bootstrap=bootstrap,
        metric=metric,
        costs=costs_path or costs,
        model=model,
        priors=priors,
        site_model=site_model,
        fixed=dict(parse_assignment("--fix", text) for text in fix) if fix else None,
        sampler=None if sampler == SamplerSettings() else sampler,
        topology=topology,
        samples=samples,
        ancestors=ancestors,
    )
    recording_files = RecordingFiles(
        files, unedited, sites, scores=scores, shared_alphabet=shared_alphabet, colony_column=colony_column
    )
    true_trees = ck.read_trees(truth) if truth else None
    option_values = (generations_value, costs_path, model, priors_path, scores)
    inputs = [
        *recording_files.files,
        *(value for value in option_values if isinstance(value, Path)),
        *(find_tree_files(truth) if truth else []),
        *(find_tree_files([topology]) if topology else []),
    ]
    with (
        run_command(context, inputs) as run,
        connect_scheduler(scheduler) as executor,
        show_progress("Reconstructing") as report_progress,
    ):
        pipeline = ReconstructionPipeline(
            recording_files, plan, run, truth=true_trees, threads=threads, executor=executor
        )
        summary = pipeline.run(report_progress)
        run.write_file("report.html", render_reconstruction_report(summary))
    print_run_summary(summary, out)
    exit_on_failures(summary, out)


def _parse_generations(text: str | None) -> int | Path | None:
    if text is None:
        return None
    if text.removeprefix("-").isdecimal():
        return int(text)
    if not Path(text).is_file():
        raise InputError(f"--generations must be an integer or the path of a table; got {text!r}")
    return Path(text)
