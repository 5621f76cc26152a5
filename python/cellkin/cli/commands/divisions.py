"""`cellkin divisions`: divisions, fold change and cell loss from the dilution of a label."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cellkin.cli.options import (
    OutputOption,
    OverwriteOption,
    SeedOption,
    make_flag,
    make_option,
    parse_number_list,
)
from cellkin.cli.run import run_command
from cellkin.errors import InputError

if TYPE_CHECKING:
    from cellkin.cytometry.gates import GateBounds
    from cellkin.cytometry.sample_sheet import Tube
    from cellkin.cytometry.samples import CytometryExperiment
    from cellkin.dilution import Divisions

_EVENT_PROBABILITY_DECIMALS = 4
_PARTIAL_FAILURE_STATUS = 3
_CHECKED_OUTPUT_NAMES = ("proportions.csv", "summary.csv", "replicates.csv", "report.html")
# The parameters that describe how events are read.
_EVENT_PARAMETERS = (
    *(
        "channel",
        "control",
        "unlabelled",
        "data_set",
        "gate",
        "gates",
        "population",
        "auto_gate",
        "viability",
    ),
    *("compensate", "spillover", "single_stain", "wide", "export_events"),
)


# The defaults repeat those of DilutionSettings, because importing it would slow the start of every command.
def count_divisions(
    context: typer.Context,
    out: OutputOption,
    replicates: Annotated[
        list[Path] | None, typer.Argument(metavar="[REPLICATE]...", help="FCS or CSV files, one per animal.")
    ] = None,
    channel: Annotated[str | None, make_option("NAME", "Detector name or stain name of the label.")] = None,
    control: Annotated[
        list[Path] | None, make_option("FILE", "Events of labeled, undivided cells. Repeatable.")
    ] = None,
    unlabelled: Annotated[
        list[Path] | None, make_option("FILE", "Events of unlabeled cells. Repeatable.")
    ] = None,
    brightest_undivided: Annotated[
        bool,
        make_flag("--brightest-undivided", "Assume that the brightest peak of each sample is undivided."),
    ] = False,
    sheet: Annotated[
        Path | None,
        make_option(
            "FILE", "Sample sheet with the columns file, animal, condition, time, role, and factors."
        ),
    ] = None,
    proportions: Annotated[
        Path | None, make_option("FILE", "Table of divisions and proportion or count, in place of events.")
    ] = None,
    factor: Annotated[
        list[str] | None,
        make_option("COLUMN", "Extra column that defines groups. Repeatable. Default: all that vary."),
    ] = None,
    reference: Annotated[
        str | None, make_option("CONDITION", "Compare each condition with this one. Default: all pairs.")
    ] = None,
    undivided_generation: Annotated[
        int | None, make_option("0|1", "Number of the undivided generation in the --proportions table.")
    ] = None,
    data_set: Annotated[
        str | None, make_option("N|WELL", "Data set to read from FCS files that have several.")
    ] = None,
    gates: Annotated[Path | None, make_option("FILE", "FlowJo 10 workspace or Gating-ML 2.0 file.")] = None,
    population: Annotated[
        list[str] | None, make_option("NAME", "Gate of the --gates file to analyze. Repeatable.")
    ] = None,
    auto_gate: Annotated[
        bool | None,
        typer.Option(
            help="Remove debris, doublets, dead cells and unstable flow. Default: on without --gates."
        ),
    ] = None,
    viability: Annotated[
        str | None, make_option("CHANNEL", "Channel of the dead-cell dye. Default: recognized by its name.")
    ] = None,
    gate: Annotated[
        list[str] | None,
        make_option("NAME=LOW:HIGH", "Keep the events in this range. A blank bound is open. Repeatable."),
    ] = None,
    wide: Annotated[bool, make_flag("--wide", "Read each column of each file as one animal.")] = False,
    compensate: Annotated[bool, typer.Option(help="Apply a spillover matrix.")] = True,
    spillover: Annotated[
        Path | None, make_option("FILE", "Spillover matrix (CSV or FCS). Default: each FCS file's own.")
    ] = None,
    single_stain: Annotated[
        list[str] | None,
        make_option("CHANNEL=FILE", "Single-stain control, to compute the spillover matrix. Repeatable."),
    ] = None,
    linear: Annotated[
        bool, make_flag("--linear", "Assume a linear scale, even if the values resemble a display scale.")
    ] = False,
    method: Annotated[
        str, make_option("M", "ladder (constant label ratio), or mixture (Zhang et al. 2009).")
    ] = "ladder",
    control_sd: Annotated[
        float, make_option("SD", "Prior SD of the log ratio of the undivided peak to the control.")
    ] = 0.15,
    undivided: Annotated[
        float | None, make_option("X", "Fix the mean intensity of the undivided peak.")
    ] = None,
    peak_ratio: Annotated[float | None, make_option("R", "Fix the label ratio of consecutive peaks.")] = None,
    peak_width: Annotated[float | None, make_option("SD", "Fix the SD of the undivided log label.")] = None,
    generations: Annotated[
        int | None, make_option("N", "Fix the number of peaks, starting with the undivided one.")
    ] = None,
    all_labeled: Annotated[
        bool, make_flag("--all-labeled", "Every cell was labeled, so the dim peak is highly divided.")
    ] = False,
    peaks: Annotated[
        str | None,
        make_option(
            "N|X,X..|bic|aic", "Mixture components, including the dim peak: count, intensities or criterion."
        ),
    ] = None,
    dim_peak: Annotated[
        bool, typer.Option(help="Treat the dimmest mixture component as the dim peak.")
    ] = True,
    dirichlet: Annotated[
        bool | None,
        typer.Option(help="Compute Dirichlet credible sets. Default: for replicates and for the mixture."),
    ] = None,
    prior: Annotated[
        str | None, make_option("A[,A..]", "Concentrations of the Dirichlet prior of the credible sets.")
    ] = None,
    measured_fold_change: Annotated[
        str | None,
        make_option("F[,F..]", "Final / initial cell count per condition and time, to estimate cell loss."),
    ] = None,
    initial_cells: Annotated[
        float | None, make_option("N", "Initial cell count, to estimate the number of cells lost.")
    ] = None,
    bulge_radii: Annotated[
        str | None, make_option("R,R..", "Radius of each bulge layer, to estimate the initial cell count.")
    ] = None,
    cell_spacing: Annotated[
        float, make_option("D", "Distance between adjacent bulge cells, in the unit of the radii.")
    ] = 5.32,
    export_events: Annotated[
        bool, make_flag("--export-events", "Write each event's most probable generation to events.csv.")
    ] = False,
    level: Annotated[float, make_option("P", "Confidence level of the intervals, in (0, 1).")] = 0.9,
    seed: SeedOption = 0,
    overwrite: OverwriteOption = False,
) -> None:
    """Count divisions from the dilution of a label such as H2B-GFP or CFSE."""
    from cellkin.cytometry.samples import read_experiment
    from cellkin.cytometry.settings import GatingSettings
    from cellkin.dilution import bulge_cells, from_table
    from cellkin.dilution.experiment import fit_experiment
    from cellkin.dilution.settings import DilutionSettings
    from cellkin.report.dilution import render_dilution_report

    _check_input_options(context)
    tubes = _collect_tubes(replicates or [], control or [], unlabelled or [], sheet, factor, data_set)
    gating = GatingSettings(
        gates=gates,
        ranges=_parse_range_gates(gate or []) or None,
        populations=tuple(population or ()),
        auto_gate=auto_gate,
        viability_channel=viability,
        compensate=compensate,
        spillover=spillover,
        single_stains=_parse_single_stains(single_stain or []) or None,
        linear=linear,
    )
    fit_options: dict[str, Any] = {
        "method": method,
        "brightest_undivided": brightest_undivided,
        "level": level,
        "seed": seed,
        "control_sd": control_sd,
        "linear": linear,
        "peaks": _parse_peaks(peaks),
        "dim_peak": dim_peak,
        "dirichlet": dirichlet,
        "prior": parse_number_list("--prior", prior),
        "undivided": undivided,
        "peak_ratio": peak_ratio,
        "peak_width": peak_width,
        "generations": generations,
        "all_labeled": all_labeled,
        "reference": reference,
    }
    settings = DilutionSettings(**fit_options)
    measured_fold_changes = parse_number_list("--measured-fold-change", measured_fold_change)
    radii = parse_number_list("--bulge-radii", bulge_radii)
    if radii and initial_cells is not None:
        raise InputError("--initial-cells and --bulge-radii are mutually exclusive; omit one")
    initial_cell_count = bulge_cells(radii, spacing=cell_spacing) if radii else initial_cells
    if initial_cell_count is not None and not measured_fold_changes:
        raise InputError("--initial-cells and --bulge-radii require --measured-fold-change")
    sheet_files = filter(None, (sheet, proportions))
    input_files = dict.fromkeys([*sheet_files, *(tube.file for tube in tubes), *gating.input_files])

    with run_command(context, input_files) as run:
        for name in _CHECKED_OUTPUT_NAMES:
            run.get_staging_path(name)  # Raises before the fit if another file has this name.
        if proportions:
            result = from_table(
                proportions, undivided_generation=undivided_generation, factors=factor, **fit_options
            )
        else:
            experiment = read_experiment(tubes, channel, gating, wide=wide)
            result = fit_experiment(experiment, settings)
            if export_events:
                _write_event_table(result, experiment, run.get_staging_path("events.csv"))
        if measured_fold_changes:
            result = result.with_loss(measured_fold_changes, initial_cells=initial_cell_count)
        result.write_files(run)
        run.write_file("report.html", render_dilution_report(result))
    typer.echo(result)
    if radii:
        typer.echo(f"The bulge contains {initial_cell_count:.0f} cells.")
    typer.echo(f"Report: {out / 'report.html'}")
    if result.failures is not None and len(result.failures):
        typer.echo(f"cellkin: {len(result.failures):,} failed; see {out / 'failures.csv'}", err=True)
        raise typer.Exit(_PARTIAL_FAILURE_STATUS)


def _check_input_options(context: typer.Context) -> None:
    """Require one source of data, and reject the options that it would ignore."""
    given_names = {
        parameter.name
        for parameter in context.command.params
        if context.params.get(str(parameter.name)) not in (None, (), [], parameter.default)
    }
    sources = {"replicates": "REPLICATE files", "sheet": "--sheet", "proportions": "--proportions"}
    given_sources = [text for name, text in sources.items() if name in given_names]
    if len(given_sources) != 1:
        raise InputError(
            f"exactly one of {', '.join(sources.values())} is required; "
            f"got {' and '.join(given_sources) or 'none'}"
        )
    requirements = {
        **dict.fromkeys(_EVENT_PARAMETERS, ("replicates", "sheet")),
        "factor": ("sheet", "proportions"),
        "undivided_generation": ("proportions",),
        "cell_spacing": ("bulge_radii",),
    }
    for name, required_names in requirements.items():
        if name in given_names and given_names.isdisjoint(required_names):
            prefix = "--no-" if context.params[name] is False else "--"
            required = " or ".join(
                sources.get(other, f"--{other}".replace("_", "-")) for other in required_names
            )
            raise InputError(f"{prefix}{name.replace('_', '-')} has no effect without {required}; omit it")


def _collect_tubes(
    replicate_files: list[Path],
    control_files: list[Path],
    unlabeled_files: list[Path],
    sheet_file: Path | None,
    factors: list[str] | None,
    data_set: str | None,
) -> list[Tube]:
    """List the event files with their roles. `data_set` applies to those that have none in the sheet."""
    from cellkin.cytometry.sample_sheet import Tube, parse_data_set, read_sample_sheet

    tubes = [
        *(read_sample_sheet(sheet_file, factors) if sheet_file else []),
        *(Tube(file, "sample") for file in replicate_files),
        *(Tube(file, "control") for file in control_files),
        *(Tube(file, "unlabelled") for file in unlabeled_files),
    ]
    for tube in tubes:
        if not tube.file.is_file():
            raise InputError(f"{tube.file} is not a file; check its path")
    return [
        replace(tube, data_set=parse_data_set(data_set)) if tube.data_set is None else tube for tube in tubes
    ]


def _parse_single_stains(texts: list[str]) -> dict[str, Path]:
    files = {}
    for text in texts:
        channel, _, file = text.partition("=")
        if not channel or not file or channel in files:
            raise InputError(f"--single-stain takes CHANNEL=FILE once per channel; got {text!r}")
        files[channel] = Path(file)
    return files


def _parse_peaks(text: str | None) -> int | str | list[float] | None:
    """Parse --peaks as a criterion, a component count or a list of intensities."""
    if text is None:
        return None
    if text.isalpha():
        return text.lower()
    return int(text) if text.isdecimal() else parse_number_list("--peaks", text)


def _parse_range_gates(texts: list[str]) -> GateBounds:
    gates = {}
    for text in texts:
        channel, _, bounds = text.rpartition("=")
        error = InputError(f"--gate takes NAME=LOW:HIGH once per channel, as in 'CD34=500:'; got {text!r}")
        if not channel or channel in gates:
            raise error
        try:
            minimum, maximum = (float(bound) if bound.strip() else None for bound in bounds.split(":"))
        except ValueError:
            raise error from None
        gates[channel] = (minimum, maximum)
    return gates


def _write_event_table(result: Divisions, experiment: CytometryExperiment, path: Path) -> None:
    """Write events.csv: the most probable generation of each event of each fitted sample."""
    import numpy as np

    from cellkin.tables.spreadsheet import encode_csv

    assert result.wells is not None
    with path.open("wb") as stream:
        for replicate_number, rows in result.wells.groupby("replicate"):
            intensities = np.concatenate([np.asarray(experiment.wells[index].events) for index in rows.index])
            events = result.generations(intensities, replicate=int(str(replicate_number)))
            events.insert(0, "animal", rows["animal"].iloc[0])
            events.insert(0, "replicate", replicate_number)
            events = events.round({"probability": _EVENT_PROBABILITY_DECIMALS})
            stream.write(encode_csv(events, header=not stream.tell()))
