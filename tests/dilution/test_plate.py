import numpy as np
import pandas as pd
import pytest

import cellkin as ck
from cellkin import InputError, dilution
from cellkin.cli import app
from cellkin.report.dilution import render_dilution_report
from tests.reference.fcs import write_fcs
from tests.reference.raw_tubes import simulate_label, simulate_raw_tube

STIMULATED = [0.05, 0.1, 0.25, 0.35, 0.25]
SUPPRESSED = [0.4, 0.3, 0.2, 0.1]
GATE_TEMPLATE = """<gating:RectangleGate gating:id="{}">
<gating:dimension gating:compensation-ref="uncompensated" gating:min="500">
<data-type:fcs-dimension data-type:name="{}"/></gating:dimension></gating:RectangleGate>"""
GATING_ML_TEMPLATE = """<gating:Gating-ML xmlns:gating="http://www.isac-net.org/std/Gating-ML/v2.0/gating"
xmlns:data-type="http://www.isac-net.org/std/Gating-ML/v2.0/datatypes">{}</gating:Gating-ML>"""


def compute_fold_change(proportions):
    return 1 / (proportions @ 0.5 ** np.arange(len(proportions)))


def write_table(file, proportions, **options):
    pd.DataFrame({"GFP": dilution.simulate(proportions, events=3000, **options).sample}).to_csv(
        file, index=False
    )
    return str(file)


@pytest.fixture(scope="module")
def plate_directory(tmp_path_factory):
    """Ungated tubes of two donors and two genotypes, an unstimulated tube, and two wells that fail."""
    directory = tmp_path_factory.mktemp("plate")
    rng = np.random.default_rng(0)
    rows = [
        ("A01", "", "", "control", [1], 8000),
        ("A02", "d1", "resting", "", [1], 8000),
        *((f"B0{donor}", f"d{donor}", "w<t>", "", STIMULATED, 8000) for donor in (1, 2)),
        *((f"C0{donor}", f"d{donor}", "ko", "", SUPPRESSED, 8000) for donor in (1, 2)),
        ("C03", "d3", "ko", "", SUPPRESSED, 30),
        ("C04", "d4", "ko", "", SUPPRESSED, 500),
    ]
    for well, *_, proportions, cell_count in rows:
        channels, _ = simulate_raw_tube(rng, simulate_label(rng, proportions, cell_count)[0])
        write_fcs(directory / f"{well}.fcs", channels)
    truncated_file = directory / "C04.fcs"
    truncated_file.write_bytes(truncated_file.read_bytes()[:5000])
    sheet = pd.DataFrame([row[:4] for row in rows], columns=["well", "donor", "genotype", "role"])
    sheet.assign(file=sheet["well"] + ".fcs").to_csv(directory / "sheet.csv", index=False)
    arguments = [
        "divisions",
        "--sheet",
        str(directory / "sheet.csv"),
        "--channel",
        "FITC-A",
        "--no-dirichlet",
    ]
    assert app([*arguments, "--export-events", "--out", str(directory / "out")], standalone_mode=False) == 3
    return directory / "out"


@pytest.fixture(scope="module")
def plate_result(plate_directory):
    return ck.load(plate_directory)


def test_raw_plate_recovers_fold_changes_by_factor(plate_result):
    estimates = plate_result.summary.loc["fold_change"].set_index("genotype")["estimate"].to_dict()
    expected = {"resting": 1, "w<t>": compute_fold_change(STIMULATED), "ko": compute_fold_change(SUPPRESSED)}
    assert estimates == pytest.approx(expected, rel=0.03)
    assert plate_result.replicates["percent_divided"][0] < 1


def test_raw_plate_lists_failed_wells_and_gate_counts(plate_result):
    wells = plate_result.wells.set_index("well")
    assert list(wells.index[wells["status"] == "failed"]) == ["C03", "C04"]
    assert list(plate_result.failures["animal"]) == ["d3", "d4"]
    assert "too few events" in plate_result.failures["reason"][0]
    assert wells.loc["B01", "events"] > wells.loc["B01", "cells"] > wells.loc["B01", "live"]
    assert wells.loc["B01", "gated_events"] == pytest.approx(8000, rel=0.1)


def test_raw_plate_pairs_comparison_by_donor(plate_directory):
    comparisons = pd.read_csv(plate_directory / "comparisons.csv")
    expected_columns = "statistic time first second ratio lower upper p_value q_value"
    assert list(comparisons.columns[:9]) == expected_columns.split()
    row = comparisons.query("statistic == 'fold_change' and first == 'w<t>'").squeeze()
    assert row["test"] == "paired t"
    assert row["ratio"] == pytest.approx(
        compute_fold_change(SUPPRESSED) / compute_fold_change(STIMULATED), rel=0.04
    )


def test_raw_plate_exports_events_of_fitted_wells(plate_directory, plate_result):
    event_counts = pd.read_csv(plate_directory / "events.csv").groupby("replicate").size()
    assert list(event_counts) == list(plate_result.replicates["events"])


def test_raw_plate_report_orders_sections_and_shows_each_well(plate_directory):
    report = (plate_directory / "report.html").read_text()
    offsets = [
        report.index(f"<h2>{title}") for title in ("Plate overview", "Quality", "Comparisons", "Wells")
    ]
    assert offsets == sorted(offsets)
    assert report.count('<section class="well"') == 8
    assert report.count('aria-label="Histogram"') == 5
    assert "w<t>" not in report


def test_fit_sheet_with_two_populations_fits_and_reports_each(tmp_path):
    resting, stimulated, suppressed = (
        dilution.simulate(proportions, events=3000).sample for proportions in ([1], STIMULATED, SUPPRESSED)
    )
    markers = {"CD4": np.repeat([1000, 10], 3000), "CD8": np.repeat([10, 1000], 3000)}
    write_fcs(tmp_path / "a.fcs", {"GFP": np.append(stimulated, suppressed), **markers})
    write_fcs(tmp_path / "b.fcs", {"GFP": np.tile(resting, 2), **markers})
    gate_file = tmp_path / "gates.xml"
    gate_file.write_text(
        GATING_ML_TEMPLATE.format("".join(GATE_TEMPLATE.format(name, name) for name in markers))
    )
    sheet = pd.DataFrame({"file": [tmp_path / "a.fcs", tmp_path / "b.fcs"], "role": ["sample", "control"]})
    result = dilution.fit_sheet(sheet, "GFP", gates=gate_file, populations=["CD4", "CD8"])
    estimates = result.summary.loc["fold_change"].set_index("population")["estimate"].to_dict()
    expected = {"CD4": compute_fold_change(STIMULATED), "CD8": compute_fold_change(SUPPRESSED)}
    assert estimates == pytest.approx(expected, rel=0.05)
    assert result.comparisons is None
    assert render_dilution_report(result).count('<table class="plate">') == 2


def test_fit_sheet_corrects_label_decay_at_matched_and_interpolated_times(tmp_path):
    rows = [(0, "control", [1]), (4, "control", [1]), (2, "sample", SUPPRESSED), (4, "sample", STIMULATED)]
    sheet = pd.DataFrame(
        {"file": write_table(tmp_path / f"{role}{day}.csv", row, fading=0.7**day), "time": day, "role": role}
        for day, role, row in rows
    )
    result = dilution.fit_sheet(sheet.assign(cell_count=[1000, None, 1000, 2000]), "GFP")
    expected = np.array([compute_fold_change(SUPPRESSED), compute_fold_change(STIMULATED)])
    assert list(result.replicates["fold_change"]) == pytest.approx(expected, rel=0.05)
    assert list(result.decay["retained"]) == pytest.approx([1, 0.7**4], rel=0.03)
    assert list(result.cohorts["loss"][1:]) == pytest.approx(1 - [1, 2] / expected, abs=0.03)


def test_fit_sheet_with_failed_control_fails_only_its_samples(tmp_path):
    (tmp_path / "empty.csv").write_text("GFP\n50000.5\n")
    files = [
        write_table(tmp_path / f"{index}.csv", row) for index, row in enumerate([[1], SUPPRESSED, SUPPRESSED])
    ]
    sheet = pd.DataFrame(
        {
            "file": [tmp_path / "empty.csv", *files],
            "condition": ["ko", "wt", "wt", "ko"],
            "role": ["control", "control", "sample", "sample"],
        }
    )
    result = dilution.fit_sheet(sheet, "GFP")
    assert list(result.wells["status"]) == ["failed", "ok", "ok", "failed"]


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({}, {"channel": "GFP"}, "channel .* has no effect with wide"),
        ({}, {"compensate": False}, "compensation .* no effect with wide"),
        ({"animal": "m"}, {}, "row 1: animal is 'm', but with wide"),
    ],
)
def test_fit_sheet_with_wide_rejects_ignored_input(tmp_path, columns, options, message):
    (tmp_path / "wide.csv").write_text("a,b\n1.5,2.5\n")
    sheet = pd.DataFrame({"file": [tmp_path / "wide.csv"], **columns})
    with pytest.raises(InputError, match=message):
        dilution.fit_sheet(sheet, wide=True, **options)


@pytest.mark.slow
def test_real_plate_has_agreeing_duplicates_and_published_rate(public_data):
    result = dilution.fit_sheet(public_data / "plate" / "sheet.csv", "FITC-A", dirichlet=False)
    assert list(result.failures["animal"]) == ["H2"]  # 66 events on day 5
    duplicates = result.replicates.query("time == 2").groupby("condition")["fold_change"]
    assert list(duplicates.size()) == [2, 2, 2]
    assert (duplicates.max() / duplicates.min()).max() < 1.15
    assert result.rates["estimate"].between(8.7, 10.2).all()
