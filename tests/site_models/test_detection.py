"""The choice of a site model, and what each specialized model infers."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import cellkin as ck
from cellkin._util.resources import create_job
from cellkin.site_models.registry import select_site_model

GENERATION_COUNT = 7
CASSETTE_COUNT = 8


def simulate_matrix(*, cassette_size=3, deletion_fraction=0.0, is_ordered=False, outcome_count=30, seed=0):
    """Simulate 128 cells as a bare matrix. Each deletion is a new allele of two neighboring sites."""
    rng = np.random.default_rng(seed)
    states = np.zeros((1, CASSETTE_COUNT, cassette_size), int)
    for _ in range(GENERATION_COUNT):
        states = states.repeat(2, axis=0)
        for cell, cassette, site in np.argwhere(rng.random(states.shape) < 0.12):
            row = states[cell, cassette]
            position = (row == 0).argmax() if is_ordered else site
            if row[position] == 0 and rng.random() < deletion_fraction:
                start = min(position, cassette_size - 2)
                row[start : start + 2] = rng.integers(100, 10**6, 2)
            elif row[position] == 0:
                row[position] = rng.integers(1, outcome_count + 1)
    return states.reshape(len(states), -1)


def detect_site_model(recording):
    return select_site_model(recording, None, create_job(1)).name


def build_allele_recording(rows):
    frame = pd.DataFrame(rows, columns=["r1", "r2", "r3"])
    return ck.Characters.from_frame(frame.assign(cellBC=[f"c{cell}" for cell in frame.index], intBC="A"))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "characters"),
        ({"outcome_count": 2}, "characters"),
        ({"outcome_count": 10**5}, "characters"),
        ({"deletion_fraction": 0.15}, "deletions"),
        ({"is_ordered": True, "cassette_size": 4}, "tapes"),
    ],
)
def test_select_site_model_on_bare_matrix_detects_recorder(options, expected, seed):
    assert detect_site_model(ck.Characters(simulate_matrix(**options, seed=seed))) == expected


@pytest.mark.parametrize("step", [1, -1])
def test_select_site_model_on_nested_edits_finds_independent_sites(step):
    assert detect_site_model(ck.Characters(np.tri(100, dtype=int)[:, ::step])) == "characters"


def test_select_site_model_with_symbols_shared_between_sites_finds_no_deletions():
    symbols = np.array(["None", "AC", "GT", "TT"])[simulate_matrix(outcome_count=3)[:, :3]]
    assert detect_site_model(build_allele_recording(symbols)) == "characters"


@pytest.mark.parametrize(
    ("file_name", "expected"),
    [
        ("crispr/3432_NT_T1_alleletable.txt", "deletions"),
        ("metastasis/clone13.csv", "deletions"),
        ("crispr/typewriter_edit_table.csv", "tapes"),
        ("crispr/petracer_clone4.csv", "characters"),
    ],
)
def test_select_site_model_on_public_data_detects_recorder(public_data, file_name, expected):
    assert detect_site_model(ck.read_recording(public_data / file_name)) == expected


def test_ancestral_states_with_deletion_restore_overwritten_edit():
    deletion = "110:60D"
    rows = 3 * [["111:2D", "None", "220:1I"]] + 3 * [[deletion, deletion, "220:1I"]] + 3 * [["None"] * 3]
    recording = build_allele_recording(rows)
    result = ck.reconstruct(recording)
    assert result.model.site_model == "deletions"
    [tree] = result.trees.values()
    states = result.ancestral_states().merge(recording.alleles)
    alleles = states[states["node"] == tree.find_mrca(["c3", "c4", "c5"])]["allele"]
    assert alleles.tolist() == [deletion, deletion, "220:1I"]


def test_ancestral_states_of_tapes_are_common_prefixes():
    tapes = np.repeat([[1, 2, 3], [1, 2, 4], [5, 0, 0], [5, 6, 0]], 2, axis=0)
    recording = ck.Characters(np.tile(tapes, 3))
    result = ck.reconstruct(recording, site_model="tapes", fixed={"tape_length": 3}, generations=3)
    states = result.ancestral_states()
    node = result.trees["colony"].find_mrca(["0", "1", "2", "3"])
    assert states[states["node"] == node]["state"].tolist() == [1, 2, 0] * 3


@pytest.mark.slow
def test_estimation_on_bare_tapes_recovers_length_and_rate():
    recording = ck.Characters(simulate_matrix(is_ordered=True, cassette_size=4)[::2])
    parameters = ck.reconstruct(recording, method="nj", bootstrap=0).model.parameters
    assert parameters["tape_length"] == 4
    assert parameters["rate"] == pytest.approx(0.12 * 4 * GENERATION_COUNT, rel=0.25)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"site_model": "typewriter"}, "site_model must be"),
        ({"site_model": "counts"}, "is for counts, but the recording holds characters"),
        ({"site_model": "tapes"}, "fix tape_length"),
        ({"site_model": "deletions", "method": "nj"}, "site_model"),
        ({"site_model": "deletions", "model": "model.json"}, "omit site_model, or omit model"),
    ],
)
def test_reconstruct_with_invalid_site_model_raises_error(options, message):
    with pytest.raises(ck.InputError, match=message):
        ck.reconstruct(ck.Characters([[1, 0], [0, 1]]), **options)


def test_reconstruct_command_names_detected_and_requested_site_model(run_cellkin, tmp_path):
    rows = [["1:60D", "1:60D", "None"], ["1:2D", "None", "None"], ["None", "None", "9:1I"]]
    build_allele_recording(rows).to_frame(alleles=True).to_csv(tmp_path / "table.csv", index=False)
    for options, expected in [([], "deletions"), (["--site-model", "characters"], "characters")]:
        process = run_cellkin("reconstruct", tmp_path / "table.csv", "--out", tmp_path / expected, *options)
        assert f"Site model: {expected}" in process.stdout + process.stderr
        assert ck.load(tmp_path / expected).model.site_model == expected


def test_model_with_allele_priors_applies_to_table_with_other_numbering(tmp_path):
    rows = [["b", "x", "None"], ["b", "y", "None"], ["c", "x", "None"], ["d", "z", "None"]]
    priors = pd.DataFrame({"allele": [*"abcdx"], "freq": [0.5, 0.001, 0.1, 0.1, 0.03]})
    # The allele "a" of the extra cell takes state 1 from "b".
    recording = build_allele_recording([*rows, ["a", "x", "w"]])
    model = ck.reconstruct(recording, priors=priors, generations=3).model
    model.save(tmp_path / "model.json")
    unnamed_sites = {name: replace(site, alleles=()) for name, site in model.sites.items()}
    # The rare allele "b" outweighs "x", unless it is mistaken for the common allele "a".
    for applied_model, expected_cells in [
        (tmp_path / "model.json", ["c0", "c1"]),
        (replace(model, sites=unnamed_sites), ["c0", "c2"]),
    ]:
        [tree] = ck.reconstruct(
            build_allele_recording(rows), model=applied_model, generations=2
        ).trees.values()
        assert tree.size[tree.find_mrca(expected_cells)] == 2
