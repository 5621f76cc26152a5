from dataclasses import fields
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import cellkin as ck
from cellkin import InputError
from cellkin.cytometry import Spillover, compute_spillover
from cellkin.cytometry.experiment import TubeSource, gate_tubes
from cellkin.cytometry.settings import GatingSettings
from cellkin.io.run_directory import RunDirectory
from cellkin.io.storage import restore_value, store_value
from cellkin.plot.cytometry import render_gate_thumbnails
from tests.reference.fcs import write_fcs
from tests.reference.gate_files import (
    build_flowjo_matrix,
    build_population,
    build_range,
    build_sample,
    write_workspace,
)
from tests.reference.raw_tubes import simulate_label, simulate_raw_tube

SPECTRA = np.array([[1, 0.25], [0.04, 1]])
DETECTORS = ["FITC-A", "PE-A"]


@pytest.fixture(scope="module")
def tubes(tmp_path_factory):
    """A stained tube in which 40% of the events are positive for PE-A, and an unstained one."""
    directory = tmp_path_factory.mktemp("tubes")
    rng = np.random.default_rng(0)
    sources = []
    for name, is_stained in (("stained", True), ("unstained", False)):
        label = simulate_label(rng, [0.5, 0.5], 2000)[0] if is_stained else rng.normal(60, 30, 2000)
        channels, truth = simulate_raw_tube(rng, label, dead=0.15 * is_stained)
        channels["PE-A"] = rng.normal(0, 50, len(truth)) + 5000 * is_stained * (rng.random(len(truth)) < 0.4)
        sources.append(TubeSource(write_fcs(directory / f"{name}.fcs", channels)))
    return sources


@pytest.fixture(scope="module")
def gated(tubes):
    return gate_tubes(tubes, "FITC-A", GatingSettings(gates={"PE-A": (1000, None)}), unstained=tubes[1:])


@pytest.fixture
def workspace(tmp_path):
    children = [
        build_population(name, build_range("PE-A", **bounds))
        for name, bounds in (("PE+", {"min": 1000}), ("PE-", {"max": 1000}), ("none", {"min": 1e6}))
    ]
    sample = build_sample(
        "stained.fcs", build_population("cells", build_range("FSC-A", min=35_000), *children)
    )
    return write_workspace(tmp_path / "w.wsp", sample)


def test_gate_tubes_counts_every_gate_of_every_tube(tubes, gated):
    counts = gated.summary.to_wide().set_index("tube")
    assert list(counts) == ["events", "stable_flow", "cells", "singlets", "live", "PE-A=1000:"]
    assert counts.iloc[0].is_monotonic_decreasing
    assert counts["live"].tolist() == pytest.approx([2000, 2000], rel=0.03)
    assert counts.iloc[:, -1].tolist() == [len(gated.events[tube, ""]) for tube in tubes]
    assert counts.iloc[0, -1] == pytest.approx(800, rel=0.1)


def test_gate_tubes_marker_gate_does_not_empty_unstained_tube(tubes, gated):
    assert len(gated.events[tubes[1], ""]) > 1900
    assert gated.summary.notes["tube"].tolist() == [tubes[1].label]
    assert "'PE-A=1000:' was not applied" in gated.summary.notes["note"][0]


def test_gate_tubes_marker_gate_applies_to_label_free_tube_that_has_the_marker(tubes, tmp_path):
    copy = TubeSource(tubes[0].file.copy(tmp_path / "copy.fcs"))
    result = gate_tubes([tubes[0]], "FITC-A", GatingSettings(gates={"PE-A": (1000, None)}), unstained=[copy])
    assert len(result.events[copy, ""]) == len(result.events[tubes[0], ""])


def test_gate_tubes_without_automatic_gates_equals_read_events(tubes):
    result = gate_tubes(tubes[:1], "FITC-A", GatingSettings(auto_gate=False))
    assert np.array_equal(result.events[tubes[0], ""], ck.dilution.read_events(tubes[0].file, "FITC-A"))
    assert result.summary.to_wide().columns.tolist() == ["tube", "events"]


def test_gate_tubes_unreadable_tube_does_not_stop_the_others(tubes, tmp_path):
    (tmp_path / "short.fcs").write_bytes(tubes[0].file.read_bytes()[:-100])
    truncated = TubeSource(tmp_path / "short.fcs")
    result = gate_tubes([truncated, *tubes], "FITC-A", GatingSettings())
    assert "truncated" in result.failures[truncated, ""]
    assert len(result.events) == 2
    with pytest.raises(InputError, match="no channel 'BV421'"):
        gate_tubes(tubes, "FITC-A", GatingSettings(viability_channel="BV421"), unstained=tubes[1:])


def test_gate_tubes_gate_file_gives_several_populations(tubes, workspace):
    settings = GatingSettings(gates=workspace, populations=["PE+", "cells/PE-", "none"])
    result = gate_tubes(tubes, "FITC-A", settings, unstained=tubes[1:])
    counts = result.summary.to_wide()
    assert (
        len(result.events[tubes[0], "PE+"]) + len(result.events[tubes[0], "cells/PE-"]) == counts["cells"][0]
    )
    assert len(result.events[tubes[1], "PE+"]) == counts["cells"][1] < counts["events"][1]
    assert "no event remains after the gate none" in result.failures[tubes[0], "none"]


def test_gate_tubes_automatic_gates_can_precede_gate_file(tubes, workspace):
    settings = GatingSettings(gates=workspace, populations="PE+", auto_gate=True)
    gates = gate_tubes(tubes[:1], "FITC-A", settings).summary.gates.set_index("gate")
    assert gates["parent"].tail(2).to_dict() == {"cells (file)": "live", "PE+": "cells (file)"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r"3 terminal gates.*'cells', 'PE\+'"),
        ({"populations": ["CD8"]}, "no gate named 'CD8'"),
        ({"gates": None, "populations": ["PE+"]}, "requires a gate file"),
        ({"viability_channel": "PI"}, "--auto-gate"),
        ({"single_stains": {"A": "a.fcs"}, "spillover": "m.csv"}, "cannot be combined"),
    ],
)
def test_gate_tubes_inconsistent_options_are_refused(tubes, workspace, options, message):
    with pytest.raises(InputError, match=message):
        gate_tubes(tubes, "FITC-A", GatingSettings(**{"gates": workspace} | options))


def test_gate_tubes_matrix_precedence_is_option_then_workspace_then_file(tmp_path):
    tube = TubeSource(write_fcs(tmp_path / "a.fcs", {"X": [100], "Y": [100]}, SPILL="2,X,Y,1,0.1,0,1"))
    population = build_population("P", build_range("X", min=0))
    sample = build_sample("a.fcs", population, extra=build_flowjo_matrix("XY", [[1, 0.2], [0, 1]]))
    workspace = write_workspace(tmp_path / "w.wsp", sample)
    external = Spillover.from_matrix([[1, 0.3], [0, 1]], ["X", "Y"])
    for options, expected, description in [
        ({}, 90, "in the FCS file"),
        ({"gates": workspace}, 80, "the matrix 'M' in"),
        ({"gates": workspace, "spillover": external}, 70, "the given spillover matrix"),
        ({"gates": workspace, "compensate": False}, 100, "Not compensated"),
    ]:
        result = gate_tubes([tube], "Y", GatingSettings(**options))
        assert result.events[tube, result.populations[0]] == pytest.approx([expected])
        assert description in result.summary.describe_compensation()


def write_control(path, spectrum, positive_fraction, **keywords):
    rng = np.random.default_rng(0)
    signal = rng.lognormal(np.log(60_000), 0.8, 4000) * (rng.random(4000) < positive_fraction)
    values = np.outer(signal, spectrum)
    values += rng.lognormal(np.log(200), 0.3, (4000, 1)) + rng.normal(0, np.sqrt(900 + 5 * values))
    channels = dict(zip(DETECTORS, np.minimum(values, 262_143).T, strict=True))
    return write_fcs(path, channels, **keywords)


@pytest.mark.parametrize(("positive_fraction", "has_unstained"), [(0.1, False), (0.6, False), (1, True)])
def test_compute_spillover_recovers_the_matrix_despite_saturation(tmp_path, positive_fraction, has_unstained):
    controls = {
        name: write_control(tmp_path / f"{name}.fcs", spectrum, positive_fraction)
        for name, spectrum in zip(DETECTORS, SPECTRA, strict=True)
    }
    unstained = write_control(tmp_path / "blank.fcs", [0, 0], 0) if has_unstained else None
    assert compute_spillover(controls, unstained=unstained).to_frame().to_numpy() == pytest.approx(
        SPECTRA, abs=1e-3
    )


@pytest.mark.parametrize(
    ("positive_fraction", "voltage", "message"),
    [(0, 400, "no distinct positive"), (1, 400, "add an unstained tube"), (0.5, 450, "voltage 400 in")],
)
def test_compute_spillover_unusable_control_names_the_cause(tmp_path, positive_fraction, voltage, message):
    controls = {
        "FITC-A": write_control(tmp_path / "a.fcs", SPECTRA[0], 0.5, P1V=400),
        "PE-A": write_control(tmp_path / "b.fcs", SPECTRA[1], positive_fraction, P1V=voltage),
    }
    with pytest.raises(InputError, match=message):
        compute_spillover(controls)


def test_gate_tubes_single_stains_compensate_the_label(tmp_path):
    controls = {
        name: write_control(tmp_path / f"{name}.fcs", spectrum, 0.5)
        for name, spectrum in zip(DETECTORS, SPECTRA, strict=True)
    }
    observed = np.array([[1000, 20_000]]) @ SPECTRA
    tube = TubeSource(write_fcs(tmp_path / "a.fcs", dict(zip(DETECTORS, observed.T, strict=True))))
    result = gate_tubes([tube], "FITC-A", GatingSettings(single_stains=controls))
    assert result.events[tube, ""] == pytest.approx([1000], rel=0.02)
    assert "single-stain controls" in result.summary.describe_compensation()


def test_gating_summary_round_trips_through_storage(gated, tmp_path):
    with RunDirectory(tmp_path / "run") as run:
        descriptor = store_value(gated.summary, "gating", run)
    restored = restore_value(descriptor, tmp_path / "run")
    for field in fields(restored)[:-1]:
        pd.testing.assert_frame_equal(getattr(restored, field.name), getattr(gated.summary, field.name))


def test_plot_gates_has_one_panel_per_gate(gated):
    titles = [ax.get_title() for ax in ck.plot.gates(gated.summary, "unstained.fcs").axes]
    assert [title.split()[0] for title in titles] == gated.summary.gates["gate"].tolist()
    assert titles[-1].endswith("(100.0%)")


def test_render_gate_thumbnails_escapes_names(tmp_path):
    tube = TubeSource(write_fcs(tmp_path / "a.fcs", {"<b>&": [1, 2, 3], "FITC-A": [4, 5, 6]}))
    summary = gate_tubes([tube], "FITC-A", GatingSettings(gates={"<b>&": (2, None)})).summary
    assert "<b>&=2: 66.7%" in ElementTree.fromstring(render_gate_thumbnails(summary, tube.label)).itertext()


def test_gate_tubes_real_plate_gives_consistent_day_2_medians(public_data):
    sources = [TubeSource(file) for file in sorted((public_data / "plate").glob("*.fcs"))]
    result = gate_tubes(sources, "FITC-A", GatingSettings(viability_channel="APC-A"), unstained=sources[1:2])
    assert result.summary.gates["gate"].tolist() == ["stable_flow", "cells", "singlets", "live"]
    day_2 = [events for (tube, _), events in result.events.items() if tube.file.name.startswith("20171025")]
    medians = [np.median(events) for events in day_2]
    assert max(medians) / min(medians) < 1.3
    # Debris is more than 3 generations dimmer than the cells.
    assert max(np.mean(events < np.median(events) / 8) for events in day_2) < 0.01
