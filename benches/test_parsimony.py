"""Parsimony on 1,000 leaves, 40 sites and 11 states, on one thread, compared with the R package phangorn.

The time of cellkin's search includes building the initial neighbor-joining tree; that of phangorn does not.
"""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cellkin as ck
from tests.reference.parsimony import simulate_characters
from tests.reference.trees import generate_yule_newick


@pytest.fixture(params=[0.02, 0.1], ids=["few-edits", "saturated"])
def simulation(request):
    rng = np.random.default_rng(4)
    tree = ck.Tree.from_newick(generate_yule_newick(1000, rng))
    return tree, simulate_characters(tree, 40, request.param, rng)


@pytest.fixture
def costs(request):
    points = np.random.default_rng(5).uniform(0, 5, (11, 3))
    points = points if getattr(request, "param", "integer") == "fractional" else points.round()
    return np.abs(points[:, None] - points).sum(axis=2)


@pytest.fixture
def run_phangorn(simulation, costs, tmp_path):
    if not shutil.which("Rscript"):
        pytest.skip("R with phangorn is not installed")
    tree, characters = simulation
    (tmp_path / "tree.nwk").write_text(tree.to_newick())
    pd.DataFrame(characters.states, characters.cells).to_csv(tmp_path / "states.csv")
    np.savetxt(tmp_path / "costs.txt", costs)
    command = ["Rscript", Path(__file__).with_name("phangorn.R"), tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def run_task(task_name):
            print(task_name, file=process.stdin, flush=True)
            return float(process.stdout.readline())

        yield run_task


@pytest.mark.parametrize("costs", ["integer", "fractional"], indirect=True)
def test_sankoff_score(compare_timings, simulation, costs, run_phangorn):
    tree, characters = simulation
    score = compare_timings(
        lambda: ck.parsimony_score(tree, characters, costs=costs),
        lambda: run_phangorn("sankoff"),
        target=5,
        rounds=50,
    )
    assert score == pytest.approx(run_phangorn("sankoff"), rel=1e-6)


def test_fitch_spr_search(compare_timings, benchmark, simulation, run_phangorn):
    _, characters = simulation
    baseline_scores = []
    result = compare_timings(
        lambda: ck.reconstruct(characters, method="parsimony", costs="fitch", threads=1),
        lambda: baseline_scores.append(run_phangorn("spr")),
        target=5,
        rounds=1,
    )
    benchmark.extra_info.update(score=result.colonies["parsimony"][0], peer_score=min(baseline_scores))
    assert result.colonies["parsimony"][0] <= min(baseline_scores)
