import numpy as np
import pandas as pd
import pytest

import cellkin as ck
from cellkin.site_models.prior_matching import match_priors
from cellkin.site_models.priors import read_priors

OUTCOMES = {"r1": ((1, 0.5), (2, 0.25)), "r2": ((3, 1.0),)}
SCORES = "cell_name,cassette_idx,target_site,state0_prob,state1_prob\n"


def match_outcomes(source, sites, states=0):
    recording = ck.Characters(pd.DataFrame(np.broadcast_to(states, (1, len(sites))), columns=sites))
    return match_priors(read_priors(source), recording).outcomes


@pytest.fixture
def write_file(tmp_path):
    def write_file(text, name="table.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write_file


@pytest.mark.parametrize(
    "text",
    [
        "character,state,probability\nr1,2,0.25\nr1,1,0.5\nr2,3,1\n",
        "site\tstate\tprob\n0\t1\t0.5\n0\t2\t0.25\n1\t3\t1\n",
        "character;state;probability\nr1;1;0,5\nr1;2;0,25\nr2;3;1\n",
        "r1,1,0.5\nr1,2,0.25\nr2,3,1\n",
        "r1,1,0.5,\n\nr1,2,0.25,\nr2,3,1,\n,,,\n",
        "0,1,0.5\n0,2,0.25\n1,3,1\n",
        "R2,3,1\nR1,1,0.5\nR1,2,0.25\n",
        "Priors of clone 4\nc1,3,1\nc0,1,0.5\nc0,2,0.25\n",
        "1,1,0.5\n1,2,0.25\n2,3,1\n",
    ],
)
def test_match_priors_by_name_position_or_order(write_file, text):
    assert match_outcomes(write_file(text), ["r1", "r2"]) == OUTCOMES


def test_match_priors_scales_sum_down_to_one():
    frame = pd.DataFrame({"site": 0, "state": [1, 2], "probability": [0.9, 0.6]})
    for source in (frame, {0: {1: 0.9, 2: 0.6}}):
        assert dict(match_outcomes(source, ["a"])["a"]) == pytest.approx({1: 0.6, 2: 0.4})


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("r1,0,0.5", "row 2.*state 0 is unedited"),
        ("r1,1,0.5\nr1,2,1.5", r"row 3: probability is 1\.5, .*at most 1"),
        ("r1,1,0.5\nr1,1,0.2", "row 3.*twice"),
        ("r1,1,often", "row 2"),
        ("r1,99999999999,0.5", "row 2"),
        ("r9,1,0.5", "no sites.*r9"),
    ],
)
def test_read_priors_rejects_invalid_rows(write_file, rows, message):
    with pytest.raises(ck.InputError, match=message):
        match_outcomes(write_file(f"site,state,probability\n{rows}\n"), ["r1", "r2"])


def test_reconstruct_rejects_priors_for_counts():
    with pytest.raises(ck.InputError, match="counts"):
        ck.reconstruct(ck.Counts([[3], [4]], [[0], [4]]), priors={0: {1: 1}})


def test_scores_take_precedence_over_calls(write_file):
    calls = write_file("cell,0,1,2\na,1,1,0\nb,1,1,0\nc,0,0,1\n", "calls.csv")
    rows = [
        f"{cell},0,{site},{-9 * is_edited},{9 * is_edited - 9}\n"
        for cell, is_edited in zip("abc", (0, 1, 1), strict=True)
        for site in (0, 1)
    ]
    recording = ck.read_recording(calls, scores=write_file(SCORES + "".join(rows)))
    assert np.isnan(recording.scores[:, 2]).all()
    [tree] = ck.reconstruct(recording).trees.values()
    assert ck.robinson_foulds(tree, ck.Tree.from_newick("(a,(b,c));")) == 0


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("z,0,0,-1,-2", "row 2.*no cell 'z'"),
        ("a,0,7,-1,-2", "row 2.*no site '7'"),
        ("a,0,0,-1,-2\na,0,0,-1,-3", "row 3.*twice"),
        ("a,0,0,-inf,-1\nb,0,0,-inf,-inf", "row 3.*infinite"),
        ("a,0,0,0.25,0.75", "logarithms"),
    ],
)
def test_read_scores_rejects_invalid_rows(write_file, rows, message):
    with pytest.raises(ck.InputError, match=message):
        ck.read_recording(
            write_file("cell,0,1\na,1,0\nb,0,1\n", "calls.csv"), scores=write_file(f"{SCORES}{rows}\n")
        )


def test_published_priors_and_scores_match_their_matrices(public_data):
    directory = public_data / "crispr"
    imaged = ck.read_recording(
        directory / "basememoir_colony2.csv", scores=directory / "basememoir_colony2_scores.csv"
    )
    is_scored = ~np.isnan(imaged.scores[..., 0]) & (imaged.states >= 0)
    assert (imaged.scores[is_scored].argmax(axis=1) == imaged.states[is_scored]).mean() > 0.9
    tumor = ck.read_recording(directory / "3513_NT_T1_Fam_pruned_character_matrix.csv")
    priors = match_priors(read_priors(directory / "3513_NT_T1_Fam_priors.csv"), tumor).outcomes
    for site, states in zip(tumor.sites, tumor.states.T, strict=True):
        assert set(states[states > 0]) <= set(dict(priors.get(site, ())))


def test_match_priors_doubtful_numbering_is_decided_by_states_or_rejected():
    priors = pd.DataFrame({"site": [1, 2], "state": [4, 5], "probability": 1})
    sites = ["r1", "r2", "r3"]
    assert match_outcomes(priors, sites, [4, 5, 0]) == {"r1": ((4, 1),), "r2": ((5, 1),)}
    assert match_outcomes(priors, sites, [0, 4, 5]) == {"r2": ((4, 1),), "r3": ((5, 1),)}
    with pytest.raises(ck.InputError, match="from 0.*from 1"):
        match_outcomes(priors, sites)


ALLELE_TABLE = pd.DataFrame(
    {"cellBC": [*"abab"], "intBC": [*"GGTT"], "r1": ["9:2D", "8:1I", "9:2D", "None"], "r2": "None"}
)


@pytest.mark.parametrize("header", ["indel,count,freq", ",count,freq", "allele,count,probability"])
def test_match_priors_by_allele(write_file, header):
    priors = read_priors(write_file(f"{header}\n9:2D,8,0.4\n8:1I,1,0.05\n7:7D,2,0.1\n"))
    matched = match_priors(priors, ck.Characters.from_frame(ALLELE_TABLE))
    assert matched.outcomes == {"G_r1": ((1, 0.05), (2, 0.4)), "T_r1": ((1, 0.4),)}
    assert "by allele" in matched.description


def test_match_priors_rejects_numbered_states_for_allele_table():
    with pytest.raises(ck.InputError, match="numbers its states"):
        match_priors(read_priors({0: {1: 0.5}}), ck.Characters.from_frame(ALLELE_TABLE))


def test_estimated_priors_count_each_integration_once():
    recording = ck.Characters.from_frame(pd.concat([ALLELE_TABLE, ALLELE_TABLE.assign(cellBC=[*"cdcd"])]))
    model = ck.reconstruct(recording, priors="estimate").model
    assert dict(model.sites["G_r1"].outcomes) == pytest.approx({1: 1 / 3, 2: 2 / 3})


def test_match_priors_site_numbers_of_reordered_columns_are_decided_by_states():
    priors = pd.DataFrame({"site": [1, 2, 3], "state": [1, 2, 3], "probability": 0.5})
    sites = ["r1", "r3", "r2"]
    assert match_outcomes(priors, sites, [1, 3, 2])["r3"] == ((3, 0.5),)
    assert match_outcomes(priors, sites, [1, 2, 3])["r3"] == ((2, 0.5),)
    with pytest.raises(ck.InputError, match="site 2 is 'r3' by position from 1, and 'r2' by the number"):
        match_outcomes(priors, sites)


@pytest.mark.parametrize(
    ("labels", "sites"), [(["r1", "r2", "r3"], ["r1", "r3", "r4"]), (["emx1", "hek"], ["HEK3", "EMX1"])]
)
def test_match_priors_partly_matching_names_are_not_paired_by_order(labels, sites):
    with pytest.raises(ck.InputError, match="has no sites"):
        match_outcomes(pd.DataFrame({"site": labels, "state": 1, "probability": 0.5}), sites)


@pytest.mark.parametrize("column", ["position", "cut"])
def test_match_priors_unknown_site_column_is_rejected(column):
    priors = pd.DataFrame({column: [1, 2], "state": [1, 2], "probability": 0.5})
    with pytest.raises(ck.InputError, match=f"rename column '{column}' to 'site'"):
        match_outcomes(priors, ["r1", "r2"])


def test_read_priors_skips_unedited_and_missing_symbols():
    assert match_outcomes({"*": 0.5, "1": 0.25, "-": 0.25}, ["r1"]) == {"r1": ((1, 0.25),)}
