"""The inputs of the conformance tests. Each site model has one entry in `CONFORMANCE_SUITES`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

import cellkin as ck
from cellkin.site_models.site import Site
from tests.reference import posterior as reference

SITE_NAMES = [f"s{site}" for site in range(4)]
CALIBRATION_SITE_NAMES = [f"s{site}" for site in range(10)]
CALIBRATION_PARAMETERS = {"fade": 0.5, "divisions_spread": 0.15, "colony_spread": 0.5, "cell_spread": 0.5}


class ColonyCase(NamedTuple):
    """A small random colony, its model, and the components of its reference likelihood."""

    recording: object
    model: ck.Model
    components: list[reference.Component]


class ConformanceSuite(NamedTuple):
    # By variant: `(cell_count, unit, rng) -> ColonyCase`.
    colony_generators: Mapping[str, Callable]
    # `(cell_count) ->` a recording of one site in which nothing is observed.
    build_empty_recording: Callable
    # By variant: `(rng) ->` a timed model with every kind of variation and error.
    calibration_models: Mapping[str, Callable]
    # `(model, origin_height, trees, rng) ->` a recording with one colony per tree.
    simulate_recording: Callable


def build_characters(*colony_calls):
    frames = [
        pd.DataFrame(calls).add_prefix("s").assign(colony=f"c{index:03}", cell=range(len(calls)))
        for index, calls in enumerate(colony_calls)
    ]
    return ck.Characters.from_frame(pd.concat(frames), unedited="0").with_shared_alphabet()


def build_counts(*colony_counts):
    frames = []
    for index, (total, colocalized) in enumerate(colony_counts):
        cells, sites = np.indices(total.shape).reshape(2, -1)
        columns = {
            "cell": cells,
            "barcode": [f"s{site}" for site in sites],
            "total": total.ravel(),
            "colocalized": colocalized.ravel(),
        }
        frames.append(pd.DataFrame(columns).assign(colony=f"c{index:03}"))
    return ck.Counts.from_frame(pd.concat(frames))


def generate_count_colony(cell_count, unit, rng, *, max_integration_count):
    total = rng.poisson(3, (cell_count, len(SITE_NAMES)))
    colocalized = rng.binomial(total, rng.choice([0.1, 0.5, 0.9], total.shape))
    scale = 1 if unit == "generations" else 3
    sites = {
        name: Site(scale * rng.uniform(0.1, 0.3), int(rng.integers(1, max_integration_count + 1)))
        for name in SITE_NAMES
    }
    sites["s0"] = Site(scale * 0.2, max_integration_count)
    model = reference.build_model("counts", unit, sites, fade=0.8)
    components = [
        reference.build_barcode_component(model, site, total[:, column], colocalized[:, column])
        for column, site in enumerate(sites.values())
    ]
    tables = (pd.DataFrame(table, map(str, range(cell_count)), SITE_NAMES) for table in (total, colocalized))
    return ColonyCase(ck.Counts(*tables), model, components)


def generate_character_colony(cell_count, unit, rng, *, outcome_count, has_scores=False):
    """The first two sites are one cassette, which two cells lack."""
    calls = rng.integers(0, 3, (cell_count, len(SITE_NAMES)))
    calls[:2, :2] = calls[2, 2] = -1
    sites = reference.sample_sites(SITE_NAMES, outcome_count, rng, 0.3 if unit == "generations" else 1)
    model = reference.build_model(
        "characters", unit, sites, fade=-0.7, misread=0.1, silencing=0.1, dropout=0.1
    )
    recording = build_characters(calls)
    if has_scores:
        scores = rng.normal(0, 1.5, (*calls.shape, outcome_count + 1))
        recording = recording.with_scores(np.where(calls[..., None] < 0, np.nan, scores))
    components = [
        reference.build_cassette_component(
            model,
            [sites[SITE_NAMES[column]] for column in columns],
            calls[:, columns],
            scores[:, columns] if has_scores else None,
        )
        for columns in ([0, 1], [2], [3])
    ]
    return ColonyCase(recording, model, components)


def generate_ambiguous_colony(cell_count, unit, rng, *, outcome_count, misread):
    """One entry allows every edit, one allows two edits, and one allows an edit or none."""
    entries = pd.DataFrame(
        rng.integers(0, 3, (cell_count, len(SITE_NAMES))), columns=SITE_NAMES, dtype=object
    )
    for index, candidates in enumerate([tuple(range(1, outcome_count + 1)), (1, 2), (0, 2)]):
        entries.iat[index, index] = candidates
    sites = reference.sample_sites(SITE_NAMES, outcome_count, rng, 0.3 if unit == "generations" else 1)
    model = reference.build_model("characters", unit, sites, misread=misread, silencing=0)
    components = []
    for name, site in sites.items():
        is_candidate = [[np.isin(np.arange(outcome_count + 1), entry)] for entry in entries[name]]
        scores = np.where(is_candidate, 0, -np.inf)
        components.append(
            reference.build_cassette_component(model, [site], np.zeros((cell_count, 1)), scores)
        )
    return ColonyCase(ck.Characters(entries).with_shared_alphabet(), model, components)


def build_allele_table(calls, span_calls):
    """Name the edits of each site. Span `i` covers the sites `2 * i` and `2 * i + 1`."""
    names = np.array(
        [[f"s{site}-{call}" if call else "None" for site, call in enumerate(row)] for row in calls], object
    )
    for cell, span in np.argwhere(span_calls > 0):
        names[cell, 2 * span : 2 * span + 2] = f"deletion{span}-{span_calls[cell, span]}"
    return pd.DataFrame(np.where(calls < 0, "-1", names)).add_prefix("s").assign(cell=range(len(calls)))


def generate_deletion_colony(cell_count, unit, rng):
    """Two cells have a deletion of the first two sites, whose only possible outcome is that one."""
    calls = rng.integers(0, 3, (cell_count, len(SITE_NAMES)))
    span_calls = (np.arange(cell_count)[:, None] < 2).astype(int)
    recording = ck.Characters.from_frame(build_allele_table(calls, span_calls), unedited="None")
    sites = {
        name: replace(site, alleles=((1, f"{name}-1"), (2, f"{name}-2")))
        for name, site in reference.sample_sites(
            SITE_NAMES, 2, rng, 0.3 if unit == "generations" else 1
        ).items()
    }
    values = {"misread": 0.1, "silencing": 0, "deletion_rate": 0.2, "deletion_diversity": 1e-3}
    model = reference.build_model("deletions", unit, sites, **values)
    calls[:2, :2] = -1
    columns = zip(
        [*sites.values(), Site(0.2, outcomes=((1, 1.0),))], np.hstack([calls, span_calls]).T, strict=True
    )
    components = [
        reference.build_cassette_component(model, [site], column[:, None]) for site, column in columns
    ]
    return ColonyCase(recording.with_shared_alphabet(), model, components)


def generate_tape_colony(cell_count, unit, rng, *, tape_length):
    """There are two tapes, and the first cell lacks one."""
    edit_counts = rng.integers(1, tape_length + 1, (cell_count, 2, 1))
    calls = rng.choice([1, 2], (cell_count, 2, tape_length), p=[0.8, 0.2]) * (
        np.arange(tape_length) < edit_counts
    )
    calls[0, 0] = -1
    names = [f"s{site}" for site in range(2 * tape_length)]
    sites = reference.sample_sites(names, 2, rng, tape_length * (0.2 if unit == "generations" else 0.7))
    model = reference.build_model(
        "tapes", unit, sites, fade=0.5, misread=0, silencing=0, tape_length=tape_length
    )
    components = [
        reference.build_tape_component([*sites.values()][tape * tape_length :][:tape_length], calls[:, tape])
        for tape in range(2)
    ]
    return ColonyCase(build_characters(calls.reshape(cell_count, -1)), model, components)


def build_deletion_calibration_model(rng):
    spreads = dict.fromkeys(("misread_spread", "outlier_spread", "dropout_spread"), 0.5)
    errors = {"misread": 0.01, "outliers": 0.02, "outlier_onset": 0.02, "dropout": 1e-4, "silencing": 1e-4}
    sites = dict.fromkeys(CALIBRATION_SITE_NAMES, Site(1.2))
    deletions = {"deletion_rate": 0.4, "deletion_diversity": 2}
    return reference.build_model(
        "deletions", "fraction", sites, **CALIBRATION_PARAMETERS, **spreads, **errors, **deletions
    )


def build_tape_calibration_model(rng):
    sites = {f"s{site}": Site(2.5, outcomes=((1, 0.5), (2, 0.3), (3, 0.2))) for site in range(16)}
    return reference.build_model(
        "tapes", "fraction", sites, **CALIBRATION_PARAMETERS, misread=0, tape_length=4
    )


def simulate_deletion_recording(model, origin_height, trees, rng):
    site_count = len(model.sites)
    spans = {f"span{index}": Site(model.parameters["deletion_rate"]) for index in range(site_count // 2)}
    model = replace(model, sites={**model.sites, **spans})
    frames = [
        build_allele_table(
            *np.hsplit(reference.simulate_calls(model, origin_height, tree, rng), [site_count])
        ).assign(colony=f"c{index:03}")
        for index, tree in enumerate(trees)
    ]
    return ck.Characters.from_frame(pd.concat(frames), unedited="None")


def simulate_tape_recording(model, origin_height, trees, rng):
    return build_characters(*(reference.simulate_tapes(model, origin_height, tree, rng) for tree in trees))


def build_count_calibration_model(rng):
    # A barcode has less information than a character, so more are needed for well-supported clades.
    names = [f"s{site}" for site in range(32)]
    sites = {name: Site(rng.uniform(0.5, 1.2), int(rng.integers(1, 4))) for name in names}
    return reference.build_model("counts", "fraction", sites, **CALIBRATION_PARAMETERS)


def build_character_calibration_model(rng, *, has_shared_outcomes):
    if has_shared_outcomes:
        sites = reference.sample_sites(CALIBRATION_SITE_NAMES, 2, rng, 1.2)
    else:
        sites = dict.fromkeys(CALIBRATION_SITE_NAMES, Site(1.2))
    spreads = dict.fromkeys(("misread_spread", "outlier_spread", "dropout_spread"), 0.5)
    errors = {"misread": 0.02, "outliers": 0.05, "outlier_onset": 0.05, "dropout": 0.1, "silencing": 0.1}
    return reference.build_model(
        "characters", "fraction", sites, **CALIBRATION_PARAMETERS, **spreads, **errors
    )


def simulate_count_recording(model, origin_height, trees, rng):
    return build_counts(*(reference.simulate_counts(model, origin_height, tree, rng) for tree in trees))


def simulate_character_recording(model, origin_height, trees, rng):
    return build_characters(*(reference.simulate_calls(model, origin_height, tree, rng) for tree in trees))


def build_constant_table(cell_count, value):
    return pd.DataFrame(value, map(str, range(cell_count)), ["s0"])


def build_empty_characters(cell_count):
    return ck.Characters(build_constant_table(cell_count, -1))


CONFORMANCE_SUITES = {
    "counts": ConformanceSuite(
        colony_generators={
            f"{count}-integrations": partial(generate_count_colony, max_integration_count=count)
            for count in (1, 2, 4)
        },
        build_empty_recording=lambda cell_count: ck.Counts(*[build_constant_table(cell_count, 0)] * 2),
        calibration_models={"mixed-integrations": build_count_calibration_model},
        simulate_recording=simulate_count_recording,
    ),
    "characters": ConformanceSuite(
        colony_generators={
            "2-outcomes": partial(generate_character_colony, outcome_count=2),
            "3-outcomes": partial(generate_character_colony, outcome_count=3),
            "scores": partial(generate_character_colony, outcome_count=4, has_scores=True),
            "ambiguous": partial(generate_ambiguous_colony, outcome_count=3, misread=0.1),
            "ambiguous-9-outcomes": partial(generate_ambiguous_colony, outcome_count=9, misread=0),
        },
        build_empty_recording=build_empty_characters,
        calibration_models={
            "shared-outcomes": partial(build_character_calibration_model, has_shared_outcomes=True),
            "colony-outcomes": partial(build_character_calibration_model, has_shared_outcomes=False),
        },
        simulate_recording=simulate_character_recording,
    ),
    "deletions": ConformanceSuite(
        colony_generators={"named": generate_deletion_colony},
        build_empty_recording=build_empty_characters,
        calibration_models={"named": build_deletion_calibration_model},
        simulate_recording=simulate_deletion_recording,
    ),
    "tapes": ConformanceSuite(
        colony_generators={
            f"{length}-sites": partial(generate_tape_colony, tape_length=length) for length in (3, 6)
        },
        build_empty_recording=build_empty_characters,
        calibration_models={"4-sites": build_tape_calibration_model},
        simulate_recording=simulate_tape_recording,
    ),
}
