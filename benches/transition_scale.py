"""Time, memory and accuracy of `count_transitions` on one large tree.

    python -m benches.transition_scale CELLS timed|topology

`topology` removes the lengths, and half of the internal branches.
"""

import resource
import sys
import time

import numpy as np
import pandas as pd

import cellkin as ck

SITE_COUNT = 4
MIGRATIONS_PER_CELL = 0.002


def simulate_tree(rng, cell_count):
    """Grow a Yule tree with a division rate of 1, one generation at a time, with migrations along it."""
    duration = np.log(cell_count)
    parents, lengths, sites = [], [], []
    current_parents, birth_times, current_sites = np.array([-1]), np.zeros(1), np.zeros(1, int)
    node_count = migration_count = 0
    while len(current_parents):
        # Early divisions are prompt, which keeps the size near `cell_count`.
        cycles = (
            rng.exponential(size=len(birth_times))
            if node_count > 63
            else np.full(len(birth_times), np.log(2))
        )
        end_times = np.minimum(birth_times + cycles, duration)
        has_migrated = rng.random(len(cycles)) < MIGRATIONS_PER_CELL * (end_times - birth_times)
        current_sites = (current_sites + has_migrated * rng.integers(1, SITE_COUNT, len(cycles))) % SITE_COUNT
        migration_count += has_migrated.sum()
        parents.append(current_parents)
        lengths.append(end_times - birth_times)
        sites.append(current_sites)
        dividing = np.flatnonzero(end_times < duration).repeat(2)
        current_parents, birth_times, current_sites = (
            node_count + dividing,
            end_times[dividing],
            current_sites[dividing],
        )
        node_count += len(cycles)
    return np.concatenate(parents), np.concatenate(lengths), np.concatenate(sites), migration_count


def main():
    if len(sys.argv) != 3 or sys.argv[2] not in ("timed", "topology"):
        sys.exit(__doc__)
    rng = np.random.default_rng(0)
    parents, lengths, sites, migration_count = simulate_tree(rng, int(sys.argv[1]))
    is_leaf = np.bincount(parents + 1, minlength=len(parents) + 1)[1:] == 0
    names = np.where(is_leaf, np.arange(len(parents)).astype(str), "")
    table = pd.DataFrame({"cell": names[is_leaf], "site": sites[is_leaf]})
    if sys.argv[2] == "timed":
        tree = ck.Tree.from_parents(parents, names.tolist(), length=lengths)
    else:
        is_kept = np.append(is_leaf | (parents < 0) | (rng.random(len(parents)) < 0.5), True)
        while not is_kept[parents].all():
            parents = np.where(is_kept[parents], parents, parents[parents])
        new_indices = np.append(np.cumsum(is_kept[:-1]) - 1, -1)
        tree = ck.Tree.from_parents(new_indices[parents[is_kept[:-1]]], names[is_kept[:-1]].tolist())
    start = time.process_time()
    result = ck.analysis.count_transitions(tree, table, column="site", founder_state="0", threads=1)
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    seconds = time.process_time() - start
    print(f"{len(table):,} cells, {migration_count:,} migrations: {seconds:.0f} CPU s, {gigabytes:.1f} GB")
    print(result.total.to_string(index=False), *result.notes, sep="\n")


if __name__ == "__main__":
    main()
