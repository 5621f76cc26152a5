"""Time the explorer and the figures of a simulated colony: python -m benches.explorer_scale [CELLS [PNG]].

PNG receives a screenshot of the explorer. That of the manual has 20,000 cells.
"""

import shutil
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from playwright.sync_api import expect, sync_playwright

import cellkin as ck
from cellkin.simulate import CellCycles, Dropout, Edits, compose

TIME_ZOOM_STEPS = """async () => {
  const durations = [];
  for (let step = 0; step < 24; step++) {
    const start = performance.now();
    const event = new WheelEvent("wheel", { deltaY: -150, clientX: 500, clientY: 400 });
    document.getElementById("tree").dispatchEvent(event);
    await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
    durations.push(performance.now() - start);
  }
  return durations;
}"""


def simulate_annotations(tree):
    """Give the cells a position, a score and a type by Brownian motion along the tree."""
    values = np.random.default_rng(0).normal(size=(len(tree.parent), 3)) * tree.size[:, None] ** 0.2
    ancestors = tree.parent.copy()
    while (has_ancestor := ancestors >= 0).any():
        values[has_ancestor] += values[ancestors[has_ancestor]]
        ancestors[has_ancestor] = ancestors[ancestors[has_ancestor]]
    cells = pd.DataFrame(values[tree.is_leaf], columns=["x", "y", "score"]).assign(cell=tree.leaves)
    return cells.assign(type=pd.qcut(cells["score"], 4, ["blood", "glia", "muscle", "neuron"]))


def main(cell_count="1000000", screenshot_path=None):
    simulation = compose(CellCycles(cells=int(cell_count)), Edits(sites=30, rate=0.06), Dropout(0.1), seed=1)
    [tree] = simulation.trees.values()
    cells = simulate_annotations(tree)
    with TemporaryDirectory() as directory, sync_playwright() as playwright:
        for layout in ("rectangular", "circular"):
            start = time.process_time()
            options = {"annotations": cells, "metadata": ["type", "score"], "color": "type", "layout": layout}
            ck.plot.tree(tree, simulation.recording, **options).savefig(Path(directory, "tree.pdf"))
            print(f"{layout} figure: {time.process_time() - start:.1f} CPU s")
        path = Path(directory, "explorer.html")
        start = time.process_time()
        ck.view(simulation.trees, cells, recording=simulation.recording).save(path)
        print(f"page: {path.stat().st_size / 1e6:.1f} MB, {time.process_time() - start:.1f} CPU s")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1300, "height": 760})
        start = time.perf_counter()
        page.goto(path.as_uri())
        expect(page.get_by_role("status")).to_contain_text("Showing", timeout=120_000)
        print(f"load: {time.perf_counter() - start:.1f} s")
        if screenshot_path:
            page.mouse.click(150, 300)
            page.mouse.move(0, 0)
            page.screenshot(path=screenshot_path)
        durations = page.evaluate(TIME_ZOOM_STEPS)
        print(f"zoom step: median {np.median(durations):.0f} ms, maximum {max(durations):.0f} ms")


if __name__ == "__main__":
    main(*sys.argv[1:])
