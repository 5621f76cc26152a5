"""The CPU time of reading, comparing, saving, loading and exporting one large colony.

python benches/large_tree_io.py MATRIX TRUE_TREE RUN_DIRECTORY

The files come from large_colony_data.py, and the run from `cellkin reconstruct MATRIX`.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import cellkin as ck
from cellkin.tree.node_table import NodeTable


def measure_step(name, function):
    start_time = time.process_time()
    result = function()
    seconds = time.process_time() - start_time
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{name:16} {seconds:6.1f} s, peak so far {peak_gigabytes:.1f} GB", flush=True)
    return result


def measure_steps(matrix_path, tree_path, run_directory, output_directory):
    measure_step("read matrix", lambda: ck.read_recording(matrix_path))
    true_trees = measure_step("read tree", lambda: ck.read_trees(tree_path))
    result = measure_step("load", lambda: ck.load(run_directory))
    print(measure_step("compare", lambda: ck.compare(result.trees, true_trees)).scores.T)
    measure_step("save", lambda: result.save(output_directory / "run"))
    measure_step("Newick", result.trees.to_newick)
    measure_step("node table", lambda: NodeTable.from_trees(result.trees))
    tree_data = measure_step("TreeData", lambda: ck.to_treedata(result))
    measure_step("write h5td", lambda: tree_data.write_h5td(output_directory / "tree.h5td"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        measure_steps(*sys.argv[1:], Path(directory))
