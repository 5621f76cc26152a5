"""Calls that exceed the available memory must raise, because a failed allocation in Rust aborts."""

import re
import subprocess
import sys

import pytest

SCRIPT = """
import resource, sys
from pathlib import Path
import numpy as np
import cellkin as ck

HEADROOM_BYTES = 200_000_000

def generate_characters(cell_count, site_count=12):
    return ck.Characters(np.random.default_rng(0).integers(0, 9, (cell_count, site_count)))

ck.reconstruct(generate_characters(3), method="nj", threads=1)
used_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used_bytes + HEADROOM_BYTES,) * 2)
deep_tree = ck.Tree.from_newick("(" * 30_000 + "0,1" + ")" * 30_000)
for call in (
    lambda: ck.distances(generate_characters(20_000), threads=1),
    lambda: ck.reconstruct(generate_characters(20_000), method="nj", threads=1),
    lambda: ck.reconstruct(generate_characters(4000), method="least-squares", generations=12, threads=1),
    lambda: ck.neighbor_joining(np.broadcast_to(0, (20_000, 20_000)), threads=1),
    lambda: ck.robinson_foulds_matrix([deep_tree] * 20_000, threads=1),
    lambda: ck.ancestral_states(deep_tree, generate_characters(2, 10_000)),
    lambda: ck.read_recording(sys.argv[1]),
):
    try:
        call()
    except ck.InputError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_large_allocations_under_memory_limit_raise_input_error(tmp_path):
    matrix_path = tmp_path / "cells.csv"
    header = "cell" + "".join(f",r{site}" for site in range(100))
    matrix_path.write_text(header + "".join(f"\nc{cell}" + ",0,1" * 50 for cell in range(200_000)))
    process = subprocess.run(
        [sys.executable, "-c", SCRIPT, matrix_path], capture_output=True, text=True, check=True
    )
    assert process.stdout.count("which this process cannot") == 7
    assert re.search(r"from about [\d,]+ to [\d,]+ rows", process.stdout)
