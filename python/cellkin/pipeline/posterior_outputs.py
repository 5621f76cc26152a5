"""The optional tables of a posterior run: `samples.csv` and `ancestors.csv`."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from cellkin import _core
from cellkin.reconstruction.chunks import Chunk
from cellkin.reconstruction.posterior import infer_ancestral_states, sample_trees
from cellkin.tree import Tree, Trees

# The approximate total leaf count of the sampled trees that are in memory at one time.
_MAX_SAMPLED_LEAF_COUNT = 2_000_000


def iter_sample_tables(
    chunk: Chunk, stored_draws: pa.Table, draw_count: int, job: _core.Job
) -> Iterator[pd.DataFrame]:
    """Yield tables of `colony`, `weight` and `tree`, with one row per distinct sampled tree."""
    for part in chunk.split(max(_MAX_SAMPLED_LEAF_COUNT // draw_count, 1)):
        samples = sample_trees(
            part.recording, part.generations, part.settings, job, draws=draw_count, stored_draws=stored_draws
        )
        colonies = np.repeat(np.array(samples.colonies, object), np.diff(samples.offsets))
        newicks = [Tree(samples.forest.get(tree_index)).to_newick() for tree_index in range(len(colonies))]
        yield pd.DataFrame({"colony": colonies, "weight": samples.weights, "tree": newicks})


def build_ancestor_table(chunk: Chunk, trees: Trees, job: _core.Job) -> pd.DataFrame:
    return infer_ancestral_states(chunk.recording, trees, chunk.generations, chunk.settings, job)
