import numpy as np
import pandas as pd
import pytest

from cellkin import InputError
from cellkin.cytometry import EventTable, Spillover, read_fcs, read_spillover
from cellkin.dilution import read_events
from cellkin.errors import CellkinWarning
from tests.reference.fcs import write_fcs

MATRIX = Spillover.from_matrix([[1, 0.2], [0.05, 1]], ["FITC-A", "PE-A"])
KEYWORD = "2,FITC-A,PE-A,1,0.2,0.05,1"
# The true intensities are 100 and 200.
OBSERVED = {"FITC-A": [110], "PE-A": [220]}


@pytest.mark.parametrize(
    "text",
    [
        "FITC-A,PE-A\n1,0.2\n0.05,1\n",
        "# FITC-A,PE-A\n100,20\n5,100\n",
        ",FITC-A :: CFSE,PE-A :: CD4\nFITC-A :: CFSE,1,0.2\nPE-A :: CD4,0.05,1\n",
        "PE-A\tFITC-A\tname\tremark\n0.2\t1\tFITC-A\tnew\n1\t0.05\tPE-A\t\n",
        "dye,FITC-A,PE-A,\nCFSE,1,0.2,\nCD4,0.05,1,\n",
        '"","FITC-A","PE-A"\n"1",1,0.2\n"2",0.05,1\n',
        "FITC-A;PE-A\n1,0;0,2\n0,05;1,0\n",
    ],
)
def test_read_spillover_exported_layouts_give_same_matrix(tmp_path, text):
    (tmp_path / "m.csv").write_text(text)
    assert read_spillover(tmp_path / "m.csv") == MATRIX


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A,B\n1,0.2\n", "1 rows for the 2 detectors"),
        ("A,B\n1,1\n1,1\n", "singular"),
        ("A,B\n1.01,-0.2\n-0.05,1.01\n", "not its inverse"),
    ],
)
def test_read_spillover_invalid_matrix_names_the_cause(tmp_path, text, message):
    (tmp_path / "m.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_spillover(tmp_path / "m.csv")


def test_read_fcs_external_matrix_replaces_that_of_the_file(tmp_path):
    file = write_fcs(tmp_path / "a.fcs", OBSERVED, SPILLOVER="2,FITC-A,PE-A,1,0,0,1")
    other = write_fcs(tmp_path / "b.fcs", OBSERVED, SPILLOVER="2,1,2,1,0.2,0.05,1")
    events = read_fcs(file, spillover=other)
    assert events["FITC-A"] == pytest.approx([100])
    assert events.describe_compensation("FITC-A") == f"Compensated with the spillover matrix in {other}."
    with pytest.raises(InputError, match="cannot be combined"):
        read_fcs(file, spillover=MATRIX, compensate=False)


def test_read_events_matrix_of_another_panel_is_rejected(tmp_path):
    with pytest.raises(InputError, match="none of the detectors"):
        read_events(write_fcs(tmp_path / "a.fcs", {"FL1": [1]}), "FL1", spillover=MATRIX)


@pytest.mark.parametrize(
    "channels",
    [
        {"FJComp-FITC-A": [100], "FJComp-PE-A": [200]},
        {"FITC-A": [110], "Comp-PE-A": [200]},
        OBSERVED | {"Comp-FITC-A": [100], "Comp-PE-A": [200]},
    ],
)
def test_read_fcs_renamed_channels_are_not_compensated_twice(tmp_path, channels):
    events = read_fcs(write_fcs(tmp_path / "a.fcs", channels, SPILL=KEYWORD))
    assert [events["FITC-A"][0], events["PE-A"][0]] == pytest.approx([100, 200])


def test_read_events_dropped_detector_warns_only_if_it_spills_into_the_channel(tmp_path):
    file = write_fcs(tmp_path / "a.fcs", OBSERVED, SPILL="3,FITC-A,PE-A,APC-A,1,0.2,0.1,0.05,1,0,0,0,1")
    assert read_events(file, "FITC-A") == pytest.approx([100])
    file = write_fcs(tmp_path / "a.fcs", {"FITC-A": [110]}, SPILL=KEYWORD)
    with pytest.warns(CellkinWarning, match="lacks the detectors 'PE-A'"):
        assert read_events(file, "FITC-A") == pytest.approx([110])


def test_read_events_invalid_keyword_matters_only_for_compensation(tmp_path):
    file = write_fcs(tmp_path / "a.fcs", OBSERVED | {"FSC-A": [5]}, SPILL="2,FITC-A,PE-A,1,x")
    assert read_events(file, "FITC-A", compensate=False)[0] == 110
    assert read_events(file, "FSC-A")[0] == 5
    with pytest.raises(InputError, match="--no-compensate"):
        read_events(file, "FITC-A")


def test_event_table_spectral_matrix_unmixes_fluorochromes():
    spectra = np.array([[1, 0.5, 0.1], [0.2, 0.6, 1]])
    frame = pd.DataFrame([[30, 70] @ spectra], columns=["B1", "B2", "B3"])
    matrix = Spillover.from_matrix(spectra, frame.columns, fluorochromes=["CFSE", "PE"])
    events = EventTable.from_frame(frame).with_compensation(matrix)
    assert [events["CFSE"][0], events["PE"][0]] == pytest.approx([30, 70])
