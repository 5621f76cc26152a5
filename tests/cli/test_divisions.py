import dataclasses
import inspect

import pandas as pd
import pytest

import cellkin as ck
from cellkin.cli.commands.divisions import count_divisions
from cellkin.dilution.loss import BULGE_CELL_SPACING
from cellkin.dilution.settings import DilutionSettings
from tests.reference.fcs import write_fcs

PROPORTIONS_BY_TUBE = {"a": [0.3, 0.4, 0.3], "b": [0.2, 0.4, 0.4], "c": [0, 0.2, 0.4, 0.4], "control": [1]}
EVENT_COUNT = 3000
CONTAMINANT_COUNT = 500


@pytest.fixture(autouse=True)
def fcs_files(tmp_path):
    """Write tubes that also contain bright, CD34-negative contaminants, which a gate must remove."""
    for seed, (name, proportions) in enumerate(PROPORTIONS_BY_TUBE.items()):
        events = ck.dilution.simulate(proportions, events=EVENT_COUNT, seed=seed)
        channels = {
            "FL1": [*events.sample, *events.control[:CONTAMINANT_COUNT]],
            "FL2": [900] * EVENT_COUNT + [10] * CONTAMINANT_COUNT,
        }
        write_fcs(tmp_path / f"{name}.fcs", channels, P1S="GFP", P2S="CD34")


def test_divisions_defaults_match_library_defaults():
    parameters = inspect.signature(count_divisions).parameters
    expected = dataclasses.asdict(DilutionSettings()) | {"cell_spacing": BULGE_CELL_SPACING}
    assert {name: parameters[name].default for name in expected} == expected


def test_divisions_with_gate_loss_and_event_export_writes_all_tables(run_cellkin, tmp_path):
    command = (
        "divisions a.fcs b.fcs --control control.fcs --channel GFP --gate CD34=100: "
        "--measured-fold-change 1.5 --bulge-radii 4,8,12 --export-events --out out"
    )
    process = run_cellkin(*command.split())
    output_directory = tmp_path / "out"
    estimates = pd.read_csv(output_directory / "summary.csv", index_col="statistic")["estimate"]
    assert estimates["fold_change"] == pytest.approx(1.865, rel=0.02)
    assert estimates["cells_lost"] == pytest.approx(28.35 * (1 - 1.5 / estimates["fold_change"]), rel=1e-3)
    assert "fold_change_upper" in process.stdout
    proportions = pd.read_csv(output_directory / "proportions.csv")
    assert list(proportions.columns[:4]) == ["divisions", "estimate", "lower", "upper"]
    event_counts = pd.read_csv(output_directory / "events.csv")["animal"].value_counts()
    assert event_counts.to_dict() == {"a": EVENT_COUNT, "b": EVENT_COUNT}
    assert "Dirichlet credible sets" in (output_directory / "report.html").read_text()


def test_divisions_with_sheet_pools_tubes_and_escapes_names(run_cellkin, tmp_path):
    rows = [f"{name}.fcs,$x^{{$,<b>wt,{day},sample" for name, day in (("a", 3), ("b", 3), ("c", 7))]
    sheet = ["file,animal,condition,time,role", *rows, "control.fcs,,,0,control"]
    (tmp_path / "sheet.csv").write_text("\n".join(sheet))
    run_cellkin(
        "divisions", "--sheet", "sheet.csv", "--channel", "GFP", "--gate", "CD34=100:", "--out", "out"
    )
    result = ck.load(tmp_path / "out")
    assert list(result.replicates["events"]) == [2 * EVENT_COUNT, EVENT_COUNT]
    assert result.rates["estimate"].item() == pytest.approx(2.2, rel=0.05)
    assert "<b>wt" not in (tmp_path / "out" / "report.html").read_text()


def test_divisions_with_proportions_reports_both_bounds(run_cellkin, tmp_path):
    (tmp_path / "proportions.csv").write_text("divisions;percent\n0;0\n1;0\n2;80,0\ndim;20\n")
    run_cellkin("divisions", "--proportions", "proportions.csv", "--out", "out")
    assert list(ck.load(tmp_path / "out").summary["estimate"][:2]) == pytest.approx([4, 5])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.fcs --channel YFP --brightest-undivided", "its channels are 'FL1 :: GFP', 'FL2 :: CD34'"),
        ("a.fcs --channel GFP", "--brightest-undivided"),
        ("a.fcs --channel GFP --gate CD34", "NAME=LOW:HIGH"),
        ("a.fcs control.fcs --control control.fcs --channel GFP", "both sample and control"),
        ("--proportions a.fcs --no-auto-gate", "--no-auto-gate has no effect without REPLICATE files"),
    ],
)
def test_divisions_with_invalid_arguments_writes_no_output(run_cellkin, tmp_path, arguments, message):
    process = run_cellkin("divisions", *arguments.split(), "--out", "out", status=2)
    assert message in process.stderr
    assert not (tmp_path / "out").exists()
