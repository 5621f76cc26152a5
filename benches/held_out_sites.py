"""Parsimony of a held-out cassette on binary trees from the other sites, for real data without a true tree.

python benches/held_out_sites.py [NAME...]
"""

import sys

import pandas as pd
from public_datasets import DATA_DIRECTORY

import cellkin as ck

# The files of each data set, and the sites per cassette. The last cassette of each file is held out.
DATASETS = {
    "metastasis": (sorted((DATA_DIRECTORY / "metastasis").glob("clone*.csv")), 3),
    "petracer": ([DATA_DIRECTORY / "crispr/petracer_clone4.csv"], 3),
    "typewriter": ([DATA_DIRECTORY / "crispr/typewriter_edit_table.csv"], 5),
}
METHODS = {
    "default": {},
    "nj": {"method": "nj", "bootstrap": 0},
    "parsimony": {"method": "parsimony", "bootstrap": 0},
}


def score_methods(path, cassette_size):
    recording = ck.read_recording(path)
    matrix = pd.DataFrame(recording.states, recording.cells, recording.sites)
    held_out = ck.Characters(matrix.iloc[:, -cassette_size:])
    training = ck.Characters(matrix.iloc[:, :-cassette_size])
    row = {}
    for name, options in METHODS.items():
        result = ck.reconstruct(training, binary=True, **options)
        row[name] = ck.parsimony_score(*result.trees.values(), held_out, costs="fitch")
        if name == "default":
            row["site_model"] = result.model.site_model
            row |= result.colonies.iloc[0][["cells", "chain_disagreement", "sweeps"]].to_dict()
    return row


if __name__ == "__main__":
    for name in sys.argv[1:] or DATASETS:
        paths, cassette_size = DATASETS[name]
        rows = {path.stem: score_methods(path, cassette_size) for path in paths}
        table = pd.DataFrame.from_dict(rows, orient="index")
        print(f"{table.round(3).to_string()}\n{name}: {table[list(METHODS)].sum().to_dict()}", flush=True)
