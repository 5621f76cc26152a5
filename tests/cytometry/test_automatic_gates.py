import numpy as np
import pandas as pd
import pytest

from cellkin.cytometry import EventTable, fit_gates, read_fcs
from cellkin.cytometry.channels import ChannelName
from tests.reference.fcs import write_fcs
from tests.reference.raw_tubes import simulate_label, simulate_raw_tube

PROPORTIONS = [0.1, 0.1, 0.2, 0.3, 0.3]
CLEAN = {"debris": 0, "dead": 0, "doublets": 0}


def simulate_tube(seed, proportions=PROPORTIONS, *, blast_size=1.6, cell_count=6000, **options):
    """Return the events as a DataFrame, and the generation of each event (negative for contaminants)."""
    rng = np.random.default_rng(seed)
    label, generations = simulate_label(rng, proportions, cell_count)
    factors = np.where(generations > 0, blast_size, 1)
    channels, truth = simulate_raw_tube(rng, label, size_factors=factors, **options)
    return pd.DataFrame(channels), np.where(truth >= 0, generations[truth], truth)


def compute_kept_masks(*frames, **options):
    tubes = [EventTable.from_frame(frame) for frame in frames]
    strategy = fit_gates(tubes, channel="FITC-A", **options)
    return [strategy.compute_masks(tube).all(axis=1).to_numpy() for tube in tubes]


@pytest.mark.parametrize("blast_size", [1, 1.6, 2.2])
def test_fit_gates_raw_tubes_removes_contaminants_and_keeps_every_generation(blast_size):
    frames, truths = zip(simulate_tube(0, [1]), simulate_tube(1, blast_size=blast_size), strict=True)
    kept = pd.Series(np.concatenate(compute_kept_masks(*frames))).groupby(np.concatenate(truths)).mean()
    assert kept[-1] < 0.04  # debris
    assert kept[-2] < 0.01  # dead cells
    assert kept[-3] < 0.15  # doublets
    assert kept.loc[0:].min() > 0.97


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"blast_size": 2.6, "width_exponent": 0.5},
        {"blast_size": 0.6},
        {"size_sd": 0.4},
        {"pulse_sd": 0.15},
        {"cell_count": 150},
    ],
    ids=str,
)
def test_fit_gates_already_gated_tubes_pass_unchanged(options):
    frames = [
        simulate_tube(seed, proportions, **CLEAN | options)[0]
        for seed, proportions in enumerate([[1], PROPORTIONS])
    ]
    assert all(mask.all() for mask in compute_kept_masks(*frames))


def test_fit_gates_own_output_passes_almost_unchanged():
    frames = [simulate_tube(0, [1])[0], simulate_tube(1)[0]]
    gated = [frame[mask] for frame, mask in zip(frames, compute_kept_masks(*frames), strict=True)]
    assert min(mask.mean() for mask in compute_kept_masks(*gated)) > 0.995


def test_fit_gates_tube_order_does_not_change_the_gates():
    tubes = [EventTable.from_frame(simulate_tube(seed, cell_count=1000)[0]) for seed in range(3)]
    assert fit_gates(tubes, channel="FITC-A") == fit_gates(tubes[::-1], channel="FITC-A")


def test_fit_gates_pulse_width_replaces_pulse_height():
    frame, truth = simulate_tube(0)
    frame["FSC-W"] = 65_536 * frame["FSC-A"] / frame.pop("FSC-H")
    (mask,) = compute_kept_masks(frame)
    assert mask[truth == -3].mean() < 0.25
    assert mask[truth >= 0].mean() > 0.98


def test_fit_gates_unnamed_viability_channel_is_used_only_if_passed():
    frame, truth = simulate_tube(0)
    frame = frame.rename(columns={"Viability-A": "APC-A"})
    assert "pass viability_channel" in fit_gates([EventTable.from_frame(frame)]).notes[0]
    assert compute_kept_masks(frame)[0][truth == -2].mean() > 0.3
    assert not compute_kept_masks(frame, viability_channel="APC-A")[0][truth == -2].any()


@pytest.mark.parametrize(
    ("name", "is_viability"),
    [
        ("APC-Cy7-A :: LIVE/DEAD NIR", True),
        ("FL3-A :: 7-AAD", True),
        ("BV510-A :: L/D", True),
        ("PI-A", True),
        ("Aqua Amine FLR-A", True),
        ("DAPI-A :: CD4", False),
        ("APC-A :: EpCAM", False),
        ("PE-A :: PD1", False),
    ],
)
def test_fit_gates_recognizes_viability_dyes_by_name(name, is_viability):
    frame = simulate_tube(0, cell_count=600)[0].rename(columns={"Viability-A": name})
    assert ("live" in fit_gates([EventTable.from_frame(frame)]).gate_names) == is_viability


def test_fit_gates_label_spillover_is_not_gated_as_dead_cells():
    frame, _ = simulate_tube(0, [0.3, 0, 0, 0, 0, 0, 0.7], **CLEAN)
    frame["Viability-A"] += 0.3 * frame["FITC-A"]
    strategy = fit_gates([EventTable.from_frame(frame)], channel="FITC-A")
    assert "live" not in strategy.gate_names
    assert "proportional to the label" in strategy.notes[0]


@pytest.mark.parametrize("disturbance", ["dim label", "burst"])
def test_fit_gates_unstable_period_is_removed(disturbance):
    frame, _ = simulate_tube(0, cell_count=20_000, **CLEAN)
    is_disturbed = (frame.index >= 7000) & (frame.index < 9000)
    if disturbance == "dim label":
        frame.loc[is_disturbed, "FITC-A"] *= 0.5
    else:
        frame["Time"] = np.cumsum(
            np.where(is_disturbed, 0.05, 1) * np.random.default_rng(0).exponential(size=len(frame))
        )
    (mask,) = compute_kept_masks(frame)
    assert mask[is_disturbed].mean() < 0.02
    assert mask[~is_disturbed].mean() > 0.93


def test_fit_gates_table_without_scatter_has_no_gates():
    frame = pd.DataFrame(
        {"FITC-A": np.arange(2000.0), "time": np.repeat([0, 7], 1000), "dead": [0, 1] * 1000}
    )
    assert fit_gates([EventTable.from_frame(frame)], channel="FITC-A").gate_names == []


@pytest.mark.parametrize("value", [0, 5, np.inf])
def test_fit_gates_constant_channels_pass_unchanged(tmp_path, value):
    names = ["FSC-A", "FSC-H", "SSC-A", "FITC-A", "PI-A", "Time"]
    events = read_fcs(write_fcs(tmp_path / "a.fcs", dict.fromkeys(names, np.full(2000, value))))
    assert fit_gates([events], channel="FITC-A").compute_masks(events).all(axis=None)


@pytest.mark.parametrize(
    ("detector", "direction", "feature"),
    [
        ("FSC-A", "forward", "area"),
        ("FSC-HLin", "forward", "height"),
        ("FS PEAK LIN", "forward", "height"),
        ("FSC-Width", "forward", "width"),
        ("FSC 488/10-H", "forward", "height"),
        ("SS Log", "side", "area"),
        ("Violet SSC-W", "side", "width"),
        ("VSSC-A", "side", "area"),
        ("CFSE-A", None, "area"),
        ("FL1-H", None, "height"),
    ],
)
def test_channel_name_recognizes_scatter_of_common_instruments(detector, direction, feature):
    channel = ChannelName(detector, "")
    assert (channel.scatter_direction, channel.pulse_feature) == (direction, feature)


def test_fit_gates_debris_without_density_valley_is_found_by_its_label():
    frame, truth = simulate_tube(0, [1], debris_size=27_000, debris_sd=0.5, dead=0, size_sd=0.2)
    (mask,) = compute_kept_masks(frame)
    assert mask[truth == -1].mean() < 0.35
    assert mask[truth >= 0].mean() > 0.95


@pytest.mark.parametrize(("label_factor", "is_kept"), [(4, False), (0.1, True)])
def test_fit_gates_saturated_scatter_is_removed_only_if_it_is_bright(tmp_path, label_factor, is_kept):
    frame, truth = simulate_tube(0, [1])
    indices = np.flatnonzero(truth >= 0)[::30]
    frame.loc[indices, ["FSC-A", "FSC-H"]] = 262_143, 200_000
    frame.loc[indices, "FITC-A"] *= label_factor
    tube = read_fcs(write_fcs(tmp_path / "tube.fcs", dict(frame.items())))
    mask = fit_gates([tube], channel="FITC-A").compute_masks(tube).all(axis=1).to_numpy()
    assert mask[indices].mean() == pytest.approx(float(is_kept), abs=0.05)
