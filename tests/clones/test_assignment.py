import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score, roc_auc_score

import cellkin as ck


def simulate_pool(seed, *, clone_count=30, cell_count=3000, doublet_rate=0.1):
    """Return an allele table, and the clone and doublet status of each cell.

    Unlike in the model, capture efficiency varies between cells and silencing is heritable.
    """
    rng = np.random.default_rng(seed)
    library_size = 40 * clone_count
    detection = np.zeros((clone_count, library_size))
    for row in detection:
        count = rng.integers(4, 13)
        row[rng.choice(library_size, count, replace=False)] = rng.beta(8, 2, count)
    fractions = rng.dirichlet(np.full(clone_count, 0.7))

    def sample_cells():
        clones = rng.choice(clone_count, cell_count, p=fractions)
        is_present = rng.random((cell_count, library_size)) < detection[clones] * rng.beta(
            9, 1, (cell_count, 1)
        )
        silenced = np.flatnonzero(rng.random(cell_count) < 0.3)
        is_present[silenced, detection.argmax(axis=1)[clones[silenced]]] = False
        return clones, is_present

    (clones, is_present), (partners, is_partner_present) = sample_cells(), sample_cells()
    is_doublet = (rng.random(cell_count) < doublet_rate) & (clones != partners)
    is_present |= is_partner_present & is_doublet[:, None]
    is_present |= rng.random(is_present.shape) < 0.02 * (fractions @ detection)
    cells, integrations = np.nonzero(is_present)
    alleles = rng.choice(["None", "9:2D", "7:1I"], (2, len(cells)))
    table = pd.DataFrame({"cellBC": cells, "intBC": integrations, "r1": alleles[0], "r2": alleles[1]})
    truth = pd.DataFrame({"clone": clones, "is_doublet": is_doublet}, pd.RangeIndex(cell_count).astype(str))
    return table, truth


@pytest.mark.parametrize("seed", range(3))
def test_assign_clones_recovers_clones_and_doublets(seed):
    table, truth = simulate_pool(seed)
    cells = ck.assign_clones(ck.Characters.from_frame(table, colony_column="none")).cells.join(
        truth, on="cell"
    )
    singlets = cells[~cells["is_doublet"]]
    assert adjusted_rand_score(singlets["clone"], singlets["colony"]) > 0.99
    assert roc_auc_score(cells["is_doublet"], cells["doublet_probability"]) > 0.99
    assert cells["doublet_probability"].mean() == pytest.approx(cells["is_doublet"].mean(), abs=0.01)


def test_assign_clones_is_independent_of_row_order():
    table, _ = simulate_pool(3, clone_count=8, cell_count=300)
    first, second = (
        ck.assign_clones(ck.Characters.from_frame(rows, colony_column="none")).cells
        for rows in (table, table[::-1])
    )
    pd.testing.assert_frame_equal(*(cells.set_index("cell").sort_index() for cells in (first, second)))


def test_assign_clones_matrix_without_cassettes_leaves_empty_cell_unassigned():
    states = [[0, 1, -1, -1]] * 3 + [[-1, -1, 0, 2]] * 2 + [[-1] * 4]
    clones = ck.assign_clones(ck.Characters(states))
    assert clones.cells["colony"].tolist() == [*["clone1"] * 3, *["clone2"] * 2, ""]
    assert clones.recording.states.tolist() == states[:5]


def test_clones_command_writes_readout_for_reconstruct(run_cellkin, tmp_path):
    table, _ = simulate_pool(4, clone_count=4, cell_count=80)
    table.to_csv(tmp_path / "pool.csv", index=False)
    run_cellkin("clones", "pool.csv", "--out", "clones")
    stored = ck.load(tmp_path / "clones").recording
    written = ck.read_recording(tmp_path / "clones/readout.csv")
    frames = [
        part.to_frame(alleles=True).set_index(["colony", "cell"]).sort_index() for part in (stored, written)
    ]
    pd.testing.assert_frame_equal(*frames, check_like=True)


def test_assign_clones_splits_pooled_public_clones(public_data):
    directory = public_data / "crispr"
    tumor = pd.read_csv(directory / "3432_NT_T1_alleletable.txt", sep="\t")[["cellBC", "intBC", "r1"]]
    tapes = pd.read_csv(directory / "typewriter_edit_table.csv")[["Cell", "TargetBC", "Site1"]]
    pool = pd.concat([tumor, tapes.set_axis(tumor.columns, axis=1).astype(str)])
    assert ck.assign_clones(ck.Characters.from_frame(pool, colony_column="none")).colonies[
        "cells"
    ].tolist() == [1000, 226]
