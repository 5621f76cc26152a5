"""Ellipses and Boolean nodes of FlowJo workspaces, beside FlowKit.

Usage: `python -m benches.flowkit_workspace FLOWKIT_PYTHON`. The workspace has random ellipses on each pair of
axis transforms, and Boolean nodes that combine them. The membership of every event is compared.
"""

import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

EVENT_COUNT = 100_000
FCS_NAME = "tube.fcs"
TRANSFORMS = {
    "Lin": ("linear", {"minRange": 0, "maxRange": 262_144}),
    "Log": ("log", {"offset": 1, "decades": 5.42}),
    "Biex": ("biex", {"length": 256, "maxRange": 262_144, "neg": 0, "width": -100, "pos": 4.42}),
    "Logicle": ("logicle", {"length": 256, "T": 262_144, "A": 0, "W": 0.8, "M": 4.5}),
    "Asinh": ("fasinh", {"length": 256, "maxRange": 262_144, "T": 262_144, "A": 0.5, "M": 4.5, "W": 0}),
}


def build_ellipse(channels, rng, *, is_inside):
    from tests.reference.gate_files import build_dimension, build_element, build_vertices

    center = rng.uniform(110, 150, 2)
    major, minor, angle = rng.uniform(60, 100), rng.uniform(30, 55), rng.uniform(0, np.pi)
    along, across = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    signs = np.array([[-1], [1]])
    edge_points = center + np.vstack([signs * major * along, signs * minor * across])
    return build_element(
        "g:EllipsoidGate",
        *map(build_dimension, channels),
        build_element("g:foci", build_vertices(center + signs * np.sqrt(major**2 - minor**2) * along)),
        build_element("g:edge", build_vertices(edge_points)),
        eventsInside=int(is_inside),
    )


def write_inputs(directory):
    from tests.reference.fcs import write_fcs
    from tests.reference.gate_files import build_element, build_sample, write_workspace

    rng = np.random.default_rng(0)
    channels = {name: np.sinh(rng.uniform(-1.5, 8.5, EVENT_COUNT)) * 100 for name in TRANSFORMS}
    channels |= {"Lin": rng.uniform(0, 262_144, EVENT_COUNT), "Log": 10 ** rng.uniform(0, 5.4, EVENT_COUNT)}
    write_fcs(directory / FCS_NAME, channels, FIL=FCS_NAME)

    def build_node(tag, name, content, *children):
        return build_element(
            tag, content, build_element("Subpopulations", *children), name=name, owningGroup=""
        )

    def build_population(name, pair, *children, is_inside=True):
        shape = build_ellipse(pair, rng, is_inside=is_inside)
        return build_node("Population", name, build_element("Gate", shape), *children)

    def build_boolean(tag, name, references, *children):
        dependents = (build_element("Dependent", name=reference) for reference in references)
        return build_node(tag, name, build_element("Dependents", *dependents), *children)

    pair = ("Lin", "Biex")
    nodes = [
        *(build_population("-".join(item), item) for item in itertools.permutations(TRANSFORMS, 2)),
        build_population("outside", pair, is_inside=False),
        build_population(
            "parent",
            ("Log", "Asinh"),
            build_population("first", pair),
            build_population("second", ("Logicle", "Lin")),
            build_boolean("AndNode", "nested and", ["parent/first", "parent/second"]),
            build_boolean("OrNode", "nested or", ["parent/first", "parent/second"]),
            build_boolean("NotNode", "nested not", ["parent/first"]),
        ),
        build_boolean("AndNode", "and", ["Lin-Log", "Biex-Asinh", "outside"]),
        build_boolean("OrNode", "or", ["Lin-Log", "parent/first"], build_population("child of or", pair)),
        build_boolean("NotNode", "not", ["Log-Biex"]),
    ]
    sample = build_sample(FCS_NAME, *nodes, transforms=TRANSFORMS, extra="<Keywords/>")
    workspace = write_workspace(directory / "gates.wsp", sample)
    # FlowKit requires the version, and the namespace of each attribute.
    text = workspace.read_text().replace("<Workspace", '<Workspace flowJoVersion="10.8"')
    for name in {name for _, attributes in TRANSFORMS.values() for name in attributes}:
        text = text.replace(f' {name}="', f' t:{name}="')
    workspace.write_text(text)


def write_flowkit_masks(directory):
    import flowkit

    workspace = flowkit.Workspace(str(directory / "gates.wsp"), fcs_samples=str(directory / FCS_NAME))
    workspace.analyze_samples(use_mp=False)
    masks = {
        name: workspace.get_gate_membership(FCS_NAME, name, path)
        for name, path in workspace.get_gate_ids(FCS_NAME)
    }
    np.savez(directory / "masks.npz", **masks)


def main(flowkit_python):
    import cellkin as ck

    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        write_inputs(directory)
        subprocess.run([flowkit_python, "-W", "ignore", __file__, "--flowkit", name], check=True)
        events = ck.cytometry.read_fcs(directory / FCS_NAME)
        masks = ck.cytometry.read_gates(directory / "gates.wsp").compute_masks(events)
        with np.load(directory / "masks.npz") as expected:
            for gate, mask in masks.items():
                print(f"{gate:<16} {mask.sum():7,} events, {np.sum(mask != expected[gate]):6,} differ")


if __name__ == "__main__":
    if sys.argv[1] == "--flowkit":
        write_flowkit_masks(Path(sys.argv[2]))
    else:
        main(sys.argv[1])
