"""Tables of simulated clones."""

import numpy as np
import pandas as pd


def simulate_clone(generation_count, seed, sites=None):
    sites = sites or [f"r{number}" for number in range(20)]
    random = np.random.default_rng(seed)
    states = np.zeros((1, len(sites)), int)
    for _ in range(generation_count):
        states = np.repeat(states, 2, axis=0)
        is_edited = (states == 0) & (random.random(states.shape) < 0.8 / generation_count)
        states = np.where(is_edited, random.integers(1, 6, states.shape), states)
    names = pd.Index([f"c{seed}_{index}" for index in range(len(states))], name="cell")
    return pd.DataFrame(states, names, sites)


def build_allele_table(clone_count, **columns):
    rows = [
        (f"c{clone}_{cell}", f"I{clone}{integration}", (cell + integration) % 3, clone)
        for clone in range(clone_count)
        for cell in range(6)
        for integration in range(4)
        if integration != cell
    ]
    return pd.DataFrame(rows, columns=["cellBC", "intBC", "r1", "LG"]).assign(**columns)
