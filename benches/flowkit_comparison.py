"""CPU time of reading and gating, beside FlowKit: `python -m benches.flowkit_comparison FLOWKIT_PYTHON`.

FlowKit needs pandas 2, so it runs in the environment of the interpreter FLOWKIT_PYTHON. CELLKIN_DATA must
name the public data. Each time is the minimum of several rounds after imports, from the paths of the FCS
file and the gate file to the count of every gate. The counts of both tools are compared.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

ROUND_COUNT = 5
TARGET_RATIO = 2
WORKSPACE_SAMPLE = "101_DEN084Y5_15_E03_009_clean.fcs"


def count_with_cellkin(fcs_file, gate_file):
    import cellkin as ck

    events = ck.cytometry.read_fcs(fcs_file)
    if gate_file is None:
        return [len(events.to_frame())]
    return sorted(ck.cytometry.read_gates(gate_file).compute_masks(events).sum().tolist())


def count_with_flowkit(fcs_file, gate_file):
    import flowkit

    if gate_file is None:
        sample = flowkit.Sample(fcs_file)
        sample.apply_compensation(sample.metadata["spillover"])
        return [len(sample.as_dataframe(source="comp"))]
    if gate_file.endswith(".xml"):
        results = flowkit.parse_gating_xml(gate_file).gate_sample(flowkit.Sample(fcs_file), cache_events=True)
        return sorted(results.report["count"].tolist())
    workspace = flowkit.Workspace(gate_file, fcs_samples=fcs_file)
    workspace.analyze_samples(use_mp=False)
    return sorted(workspace.get_analysis_report()["count"].tolist())


def measure_cases(count_events, cases):
    results = {}
    for name, files in cases.items():
        seconds = []
        for _ in range(ROUND_COUNT):
            start = time.process_time()
            counts = count_events(*files)
            seconds.append(time.process_time() - start)
        results[name] = (min(seconds), counts)
    return results


def write_workspace_sample(file, data_directory, event_count):
    """Simulate the panel of 8_color_ICS.wsp, with events in every one of its gates."""
    import cellkin as ck
    from tests.reference.fcs import write_fcs

    rng = np.random.default_rng(0)
    spillover = ck.cytometry.read_spillover(data_directory / "gating/den_comp.csv")
    shape = (event_count, len(spillover.detectors))
    # The fractions of positive events are those of the detectors, in order.
    is_positive = rng.random(shape) < [0.05, 0.3, 0.05, 0.2, 0.05, 0.8, 0.05, 0.6]
    signals = is_positive * rng.lognormal(8, 0.6, shape) + rng.normal(40, 60, shape)
    scatter = {"FSC-A": 11.5, "FSC-H": 11.4, "FSC-W": 11.28, "SSC-A": 10.5, "SSC-H": 10.4, "SSC-W": 11.2}
    channels = {
        name: rng.lognormal(mean, 0.05 if name.endswith("W") else 0.3, event_count)
        for name, mean in scatter.items()
    }
    channels |= dict(zip(spillover.detectors, (signals @ spillover.coefficients).T, strict=True))
    channels["Time"] = np.linspace(200, 7000, event_count)
    keyword = ",".join(map(str, [shape[1], *spillover.detectors, *np.ravel(spillover.coefficients)]))
    return str(write_fcs(file, channels, FIL=file.name, TIMESTEP=0.01, SPILLOVER=keyword))


def main(flowkit_python):
    data = Path(os.environ["CELLKIN_DATA"])
    with tempfile.TemporaryDirectory() as directory:
        panel_file = write_workspace_sample(Path(directory, WORKSPACE_SAMPLE), data, 300_000)
        diamond_file = str(data / "gating/test_data_diamond_01.fcs")
        cases = {
            "read and compensate 300,000 x 15": (panel_file, None),
            "Gating-ML, 49 gates, 13,367 events": (
                str(data / "fcs/data1.fcs"),
                str(data / "gating/gml_all_gates.xml"),
            ),
            "FlowJo quadrants, 200,000 events": (
                diamond_file,
                str(data / "gating/simple_diamond_example_quad_gate.wsp"),
            ),
            "FlowJo 8 colors, 14 gates, 300,000 events": (panel_file, str(data / "gating/8_color_ICS.wsp")),
        }
        command = [flowkit_python, "-W", "ignore", __file__, "--flowkit", json.dumps(cases)]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        baselines = json.loads(output.splitlines()[-1])
        for name, (seconds, counts) in measure_cases(count_with_cellkin, cases).items():
            baseline_seconds, baseline_counts = baselines[name]
            ratio = baseline_seconds / seconds
            difference = np.abs(np.subtract(counts, baseline_counts)).max()
            print(
                f"{name:<44} cellkin {seconds * 1e3:7.1f} ms   FlowKit {baseline_seconds * 1e3:7.1f} ms "
                f"{ratio:5.1f}x {'met' if ratio >= TARGET_RATIO else 'MISSED'}   "
                f"smallest count {min(counts)}, largest difference {difference}"
            )


if __name__ == "__main__":
    if sys.argv[1] == "--flowkit":
        print(json.dumps(measure_cases(count_with_flowkit, json.loads(sys.argv[2]))))
    else:
        main(sys.argv[1])
