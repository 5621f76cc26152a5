"""Peak memory of neighbor joining in cellkin and in anjl, each in its own process. Linux only.

.venv-anjl/bin/python benches/joining_memory.py [CELL_COUNT]
"""

import re
import subprocess
import sys
from itertools import product
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
from scipy.spatial.distance import pdist, squareform

DEFAULT_CELL_COUNT = 10_000
# Large enough to reach the code path of large matrices, so that imports and compilation are excluded.
WARM_UP_CELL_COUNT = 600
IMPLEMENTATIONS = {"cellkin": "cellkin:neighbor_joining", "anjl": "anjl:dynamic_nj"}


def read_status_megabytes(field_name):
    kibibytes = int(re.search(rf"{field_name}:\s+(\d+)", Path("/proc/self/status").read_text())[1])
    return kibibytes * 1024 / 1e6


def measure_peak_memory(cell_count, layout, tool):
    run_neighbor_joining = resolve_name(IMPLEMENTATIONS[tool])
    points = np.random.default_rng(0).random((cell_count, 10))
    run_neighbor_joining(pdist(points[:WARM_UP_CELL_COUNT]).astype(np.float32))
    matrix = pdist(points).astype(np.float32)
    if layout == "square":
        matrix = squareform(matrix)
    Path("/proc/self/clear_refs").write_text("5")  # Resets VmHWM, the peak resident set size.
    initial_megabytes = read_status_megabytes("VmRSS")
    run_neighbor_joining(matrix)
    peak_megabytes = read_status_megabytes("VmHWM")
    print(
        f"{tool:8} {layout:10} the call adds {peak_megabytes - initial_megabytes:5.0f} MB, "
        f"the process peaks at {peak_megabytes:5.0f} MB"
    )


def main(cell_count=DEFAULT_CELL_COUNT, *child_arguments):
    if child_arguments:
        measure_peak_memory(int(cell_count), *child_arguments)
        return
    for layout, tool in product(("condensed", "square"), IMPLEMENTATIONS):
        subprocess.run([sys.executable, __file__, str(cell_count), layout, tool], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
