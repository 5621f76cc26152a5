"""The public benchmark data in the directory `CELLKIN_DATA`, with rows and cell names shuffled."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

import cellkin as ck

DATA_DIRECTORY = Path(os.environ["CELLKIN_DATA"])


class Dataset(NamedTuple):
    recording: ck.Characters
    truth: dict[str, ck.Tree]


def shuffle_dataset(recording, truth, seed=0):
    """Rename and reorder the cells, so that neither names nor row order carry information on the tree."""
    rng = np.random.default_rng(seed)
    frame = recording.to_frame().sample(frac=1, random_state=rng)
    cell_names = [f"c{index}" for index in rng.permutation(len(frame))]
    new_names = dict(zip(zip(frame["colony"], frame["cell"], strict=True), cell_names, strict=True))
    renamed_truth = {
        colony: ck.Tree.from_parents(
            tree.parent, names=[new_names.get((colony, name), "") for name in tree.names]
        )
        for colony, tree in truth.items()
    }
    shuffled = ck.Characters.from_frame(frame.assign(cell=cell_names), sites=recording.sites)
    return Dataset(shuffled.with_shared_alphabet(recording.shared_alphabet), renamed_truth)


def load_intmemoir():
    """Load the intMEMOIR colonies of Chow et al. (2021)."""
    recording = ck.read_recording(sorted((DATA_DIRECTORY / "intmemoir/colonies").glob("*.tsv")), unedited=1)
    return shuffle_dataset(recording, ck.read_trees(DATA_DIRECTORY / "intmemoir/truth.nwk"))


def load_dream2():
    """Load ten simulated colonies of the second lineage DREAM challenge (Gong et al. 2021)."""
    recording = ck.read_recording(DATA_DIRECTORY / "dream2/readout.tsv", unedited=0)
    return shuffle_dataset(recording, ck.read_trees(DATA_DIRECTORY / "dream2/truth.nwk"))


def load_laml_replicates():
    """Load each replicate of the LAML benchmark, by name. Its only colony has the same name."""
    return {
        path.stem: shuffle_dataset(
            ck.read_recording(path.with_suffix(".csv")), {path.stem: ck.Tree.from_newick(path.read_text())}
        )
        for path in sorted((DATA_DIRECTORY / "laml").glob("*.nwk"))
    }
