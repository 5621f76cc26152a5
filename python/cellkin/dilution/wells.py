"""The tables with one row per tube: its quality and gate counts, and its failure."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from cellkin._util.formatting import format_list
from cellkin.cytometry.replicate_keys import POPULATION_FACTOR, format_time_label
from cellkin.cytometry.samples import AnimalEvents, CytometryExperiment, Well
from cellkin.dilution.notes import merge_notes
from cellkin.dilution.replicates import build_group_columns, drop_blank_key_columns, get_column_name

FAILURE_COLUMNS = ["tube", "population", "role", "animal", "reason"]
_FIT_COLUMNS = [
    "fold_change",
    "percent_divided",
    "dim",
    "debris",
    "doublets",
    "outliers",
    "dispersion",
    "has_peaks",
]


def build_well_table(
    experiment: CytometryExperiment,
    failures: Mapping[AnimalEvents, str],
    fitted_animals: Sequence[AnimalEvents],
    replicate_table: pd.DataFrame,
) -> pd.DataFrame | None:
    """Return `Divisions.wells`. `fitted_animals` correspond to the rows of `replicate_table`."""
    if not experiment.wells:
        return None
    reasons = _collect_reasons(experiment, failures)
    replicate_numbers = {
        well: number for number, animal in enumerate(fitted_animals, 1) for well in animal.wells
    }
    used_wells = {
        well
        for sample in experiment.samples
        for animal in (sample.animal, *sample.undivided_controls, *sample.unlabeled_controls)
        for well in animal.wells
    }
    rows = [
        {
            "tube": well.label,
            "role": well.tube.role,
            "animal": well.key.animal,
            **build_group_columns(well.key),
            **{get_column_name(column): text for column, text in well.tube.annotations},
            "status": "failed" if well in reasons else "ok" if well in used_wells else "unused",
            "replicate": None if well in reasons else replicate_numbers.get(well),
        }
        for well in experiment.wells
    ]
    table = drop_blank_key_columns(pd.DataFrame(rows)).astype({"replicate": "Int64"})
    # Files on the command line lack the sheet's columns.
    table = table.fillna(dict.fromkeys(table.columns.drop("replicate"), ""))
    if "time" in table:
        has_labels = any(isinstance(time, str) and time for time in table["time"])
        table["time"] = table["time"].map(
            format_time_label if has_labels else lambda time: math.nan if time == "" else time
        )
    fit_table = replicate_table.set_index("replicate").filter(_FIT_COLUMNS)
    fit_table = fit_table.astype(dict.fromkeys(fit_table.select_dtypes(bool).columns, "boolean"))
    quality = table[["replicate"]].join(fit_table, on="replicate").drop(columns="replicate")
    quality = pd.DataFrame(map(_describe_events, experiment.wells)).join(quality)
    if experiment.gating:
        gate_counts = experiment.gating.to_wide().set_index("tube")
        taken_names = gate_counts.columns.intersection([*table.columns, *quality.columns])
        table = table.join(
            gate_counts.rename(columns={name: f"{name}_gate" for name in taken_names}), on="tube"
        )
    return table.join(quality)


def build_failure_table(
    experiment: CytometryExperiment, failures: Mapping[AnimalEvents, str]
) -> pd.DataFrame:
    """Return `Divisions.failures`, with one row per failed tube, or per failed array."""
    rows = [
        (well.label, well.population, well.tube.role, well.key.animal, reason)
        for well, reason in _collect_reasons(experiment, failures).items()
    ]
    sample_animals = {sample.animal for sample in experiment.samples}
    rows += [
        ("", "", "sample" if animal in sample_animals else "control", animal.key.animal, reason)
        for animal, reason in failures.items()
        if not animal.wells
    ]
    return pd.DataFrame(rows, columns=FAILURE_COLUMNS, dtype="str")


def generate_well_notes(experiment: CytometryExperiment, failure_table: pd.DataFrame) -> Iterator[str]:
    """Yield the notes about failures, factors and gating."""
    if len(failure_table):
        names = [Path(tube).name or animal for tube, animal in failure_table[["tube", "animal"]].to_numpy()]
        yield f"The results exclude {format_list(list(dict.fromkeys(names)))}, which failed (see failures)."
    if factors := [name for name, _ in experiment.samples[0].animal.key.factors if name != POPULATION_FACTOR]:
        yield (
            f"Samples are grouped by the extra columns {format_list(factors, len(factors))}. To group them "
            "by fewer, select the factors (--factor)."
        )
    if experiment.gating:
        notes = experiment.gating.notes
        notes_by_tube = {str(tube): list(rows) for tube, rows in notes.groupby("tube", sort=False)["note"]}
        yield from notes_by_tube.get("", [])
        labels = dict.fromkeys(well.label for well in experiment.wells)
        yield from merge_notes([(Path(label).name, notes_by_tube.get(label, [])) for label in labels])


def _collect_reasons(
    experiment: CytometryExperiment, failures: Mapping[AnimalEvents, str]
) -> dict[Well, str]:
    """Return the reason for each failed well, in the order of the sheet."""
    fit_reasons = {well: reason for animal, reason in failures.items() for well in animal.wells}
    return {well: reason for well in experiment.wells if (reason := well.failure or fit_reasons.get(well))}


def _describe_events(well: Well) -> dict[str, float]:
    if well.events is None or not len(well.events):
        return {"gated_events": 0, "median": math.nan, "saturated": math.nan}
    metadata = well.events.metadata
    return {
        "gated_events": len(well.events),
        "median": float(np.median(well.events)),
        "saturated": metadata.saturated_fraction if metadata else math.nan,
    }
