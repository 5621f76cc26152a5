import pickle

import numpy as np
import pytest

from cellkin import InputError
from cellkin.dilution import read_columns, read_events
from tests.reference.fcs import write_fcs


@pytest.fixture
def flowjo_export(tmp_path):
    file = tmp_path / "a.csv"
    file.write_text("FITC-A,Comp-FITC-A :: GFP,<PE-A> :: CD34\n9,1.5,10\n9,-2.5,20\n9,3.5,30\n")
    return file


@pytest.mark.parametrize("channel", ["GFP", "fitc-a", "Comp-FITC-A", "Comp-FITC-A :: GFP"])
def test_read_events_resolves_flowjo_channel_names(flowjo_export, channel):
    gates = {"CD34": (15, None), "PE-A": (None, 25)}
    assert read_events(flowjo_export, channel, gates=gates).tolist() == [-2.5]


def test_read_events_unknown_channel_lists_available_channels(flowjo_export):
    with pytest.raises(InputError, match=r"no channel 'APC'.*Comp-FITC-A :: GFP"):
        read_events(flowjo_export, "APC")


def test_read_events_empty_gate_reports_channel_range(flowjo_export):
    with pytest.raises(InputError, match=r"no event remains.*CD34=40:50.*from 10 to 30"):
        read_events(flowjo_export, "GFP", gates={"CD34": (40, 50)})


def test_read_events_rejects_display_scale_unless_linear(public_data):
    file = public_data / "fcs" / "spectre_channel_values.csv"
    with pytest.raises(InputError, match="display scale"):
        read_events(file, "FITC Ly6C")
    assert read_events(file, "FITC Ly6C", linear=True)[0] == 425


def test_read_columns_drops_trailing_blanks(tmp_path):
    file = tmp_path / "a.tsv"
    file.write_text("m1\tm2\n1.5\t2\n2.5\t\n")
    columns = {name: list(events) for name, events in read_columns(file).items()}
    assert columns == {"m1": [1.5, 2.5], "m2": [2]}


def test_read_columns_rejects_blank_above_last_value(tmp_path):
    file = tmp_path / "a.tsv"
    file.write_text("m1\tm2\n1.5\t\n2.5\t2\n")
    with pytest.raises(InputError, match="row 2: m2 is blank"):
        read_columns(file)


def test_read_columns_skips_row_number_column(tmp_path):
    file = tmp_path / "a.csv"
    file.write_text("cell,m1\n1,3.5\n2,1.5\n3,2.5\n")
    assert list(read_columns(file)) == ["m1"]


def test_channel_events_keep_metadata_except_in_arithmetic(tmp_path):
    events = read_events(write_fcs(tmp_path / "a.fcs", {"A": np.arange(0.0, 1000, 10)}, P1V=450), "A")
    assert pickle.loads(pickle.dumps(events[events > 5])).metadata.voltage == 450
    assert type(events * 2) is np.ndarray
    assert type(events.mean()) is np.float64
