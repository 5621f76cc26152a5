import warnings

import flowio
import numpy as np
import pytest

from cellkin import InputError
from cellkin.cytometry import list_data_sets, read_fcs
from cellkin.dilution import read_events
from cellkin.errors import CellkinWarning
from tests.reference.fcs import encode_data_set, encode_events, write_fcs

INTENSITIES = np.arange(0.0, 1000, 10)
KEYWORDS, DATA = encode_events({"FSC-A": INTENSITIES + 7, "FITC-A": INTENSITIES + 0.3})
EXPECTED = pytest.approx(INTENSITIES + 0.3)


@pytest.fixture
def write_bytes(tmp_path):
    def write(content):
        file = tmp_path / "a.fcs"
        file.write_bytes(content)
        return file

    return write


@pytest.mark.parametrize("integer_bits", [None, 16, 24, 32])
@pytest.mark.parametrize("byte_order", ["little", "big"])
@pytest.mark.parametrize("end_offset_error", [-1, 0, 1])
def test_read_events_decodes_every_supported_encoding(tmp_path, integer_bits, byte_order, end_offset_error):
    file = write_fcs(
        tmp_path / "a.fcs",
        {"FSC": INTENSITIES[::-1], "FL1": INTENSITIES},
        integer_bits=integer_bits,
        byte_order=byte_order,
        end_offset_error=end_offset_error,
        P2S="GFP",
    )
    assert read_events(file, "gfp").tolist() == read_events(file, "FL1").tolist() == INTENSITIES.tolist()


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_read_events_finds_channel_with_non_ascii_label(tmp_path, encoding):
    label = "2 µm bead".encode(encoding)
    file = write_fcs(tmp_path / "a.fcs", {"FL1": INTENSITIES}, P1S="x" * len(label))
    file.write_bytes(file.read_bytes().replace(b"x" * len(label), label))
    assert read_events(file, "2 µm bead").tolist() == INTENSITIES.tolist()


def test_read_events_inverts_log_amplification_and_gain(tmp_path):
    channels = {"A": [0, 256, 512], "B": [8, 16, 32]}
    file = write_fcs(tmp_path / "a.fcs", channels, integer_bits=16, P1E="4,0", P1R=1024, P2G=8)
    assert read_events(file, "A").tolist() == pytest.approx([1, 10, 100])
    assert read_events(file, "B").tolist() == [1, 2, 4]


def test_read_events_compensates_before_gating(tmp_path):
    green = INTENSITIES
    red = INTENSITIES[::-1]
    channels = {"R": red + 0.2 * green, "G": green + 0.05 * red}
    file = write_fcs(tmp_path / "a.fcs", channels, SPILLOVER="2,G,R,1,0.2,0.05,1")
    assert np.allclose(read_events(file, "G", gates={"R": (495, None)}), green[red > 495], atol=1e-3)
    assert np.allclose(read_events(file, "G", compensate=False), channels["G"])


@pytest.mark.parametrize("size", [20, 100, 500, -1])
def test_read_events_rejects_truncated_file(tmp_path, size):
    file = write_fcs(tmp_path / "a.fcs", {"A": INTENSITIES})
    file.write_bytes(file.read_bytes()[:size])
    with pytest.raises(InputError, match="truncated"):
        read_events(file, "A")


def test_read_events_rejects_corrupt_file(tmp_path):
    file = write_fcs(tmp_path / "a.fcs", {"A": INTENSITIES})
    valid = file.read_bytes()
    for content in (b"", b"a,b\n1,2\n", valid.replace(b"$PAR", b"$PAT"), valid.replace(b"|F|", b"|A|")):
        file.write_bytes(content)
        with pytest.raises(InputError, match="FCS"):
            read_events(file, "A")


@pytest.mark.parametrize(
    "options",
    [
        {"text_shift": (-434, -434)},
        {"text_shift": (-1, -1)},
        {"text_shift": (-1, -1), "padding": 0},
        {"text_shift": (8, 8)},
        {"text_shift": None},
        {"header_shift": None},
        {"header_shift": (-1, -1)},
        {"header_shift": (-1, -1), "padding": 0},
        {"header_shift": (-400, -400)},
        {"header_shift": (-600, -600)},
        {"header_shift": (4, 4)},
        {"header_shift": (0, -100)},
        {"header_shift": (0, 100), "text_shift": (0, 100)},
    ],
    ids=str,
)
def test_read_fcs_wrong_offsets_uses_those_that_fit_the_structure(write_bytes, options):
    assert read_fcs(write_bytes(encode_data_set(KEYWORDS, DATA, **options)))["FITC-A"] == EXPECTED


def test_read_fcs_disagreeing_offsets_are_noted(write_bytes):
    events = read_fcs(write_bytes(encode_data_set(KEYWORDS, DATA, text_shift=(-8, -8))))
    assert "those of the HEADER were used" in events.notes[0]


def test_read_fcs_exclusive_text_end_offset_is_accepted(write_bytes):
    content = encode_data_set(KEYWORDS, DATA, padding=0)
    assert read_fcs(write_bytes(content[:18] + content[26:34] + content[26:]))["FITC-A"] == EXPECTED


@pytest.mark.parametrize(
    ("keywords", "options", "message"),
    [
        ({}, {"header_shift": (-9, -9), "text_shift": (-9, -9), "padding": 0}, "overlaps"),
        ({}, {"header_shift": None, "text_shift": None}, "neither the HEADER nor"),
        ({"$TOT": 50}, {}, "800 bytes, but 50 events"),
        ({"$TOT": 101}, {}, "800 bytes, but 101 events"),
        ({"$DATATYPE": "I", "$P1B": 16, "$P2B": 16}, {}, "events .* of 4 bytes"),
        ({"$P2B": 16}, {}, r"\$P2B is '16', but must be 32"),
        ({"$TOT": "many"}, {}, r"\$TOT is 'many'"),
        ({"$PAR": 10**9}, {}, r"\$PAR is"),
        ({"$MODE": "C"}, {}, "holds histograms"),
        ({"$BYTEORD": "1,1"}, {}, r"\$BYTEORD is"),
        ({"$P2G": "high"}, {}, r"\$P2G is 'high'"),
        ({}, {"version": "4.0"}, "unsupported FCS version '4.0'"),
    ],
)
def test_read_events_contradictory_file_names_the_cause(write_bytes, keywords, options, message):
    with pytest.raises(InputError, match=message):
        read_events(write_bytes(encode_data_set(KEYWORDS | keywords, DATA, **options)), "FITC-A")


@pytest.mark.parametrize(
    "keywords",
    [
        {"$TOT": None},
        {"$TOT": 0},
        {"$TOT": "100.0  "},
        {"$P1G": "n/a", "$P1E": "log", "$P1R": "wide"},
        {"$P2E": "4,1"},
        {"$P2G": "1,0", "$P2R": None, "$P2E": None, "$MODE": None},
        {"$DATATYPE": None, "      $datatype": "f"},
        {"$P2N": None, "$P2S": "FITC-A"},
        {"$NEXTDATA": "x"},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:.*NEXTDATA")
def test_read_events_tolerates_irrelevant_keyword_faults(write_bytes, keywords):
    assert read_events(write_bytes(encode_data_set(KEYWORDS | keywords, DATA)), "FITC-A") == EXPECTED


@pytest.mark.parametrize("value", ["", "530/30", "1/2/3", "C:/data/", "a/b/c/d"])
def test_read_fcs_empty_or_unescaped_value_does_not_hide_next_keyword(write_bytes, value):
    keywords, data = encode_events({"FL1": [0, 512]}, integer_bits=16)
    del keywords["$P1E"]
    placeholder = "#" * len(value)
    keywords |= {"$P1R": 1024, "$P1F": placeholder, "$P1E": "4,0"}
    content = encode_data_set(keywords, data, delimiter="/")
    if value:
        content = content.replace(placeholder.encode(), value.encode())
    assert read_fcs(write_bytes(content))["FL1"] == pytest.approx([1, 100])


@pytest.mark.parametrize(("stated_bits", "stored_bits"), [(10, 16), (12, 16), (20, 32), (18, 24)])
def test_read_fcs_converter_resolution_in_bit_width_reads_whole_words(tmp_path, stated_bits, stored_bits):
    file = write_fcs(tmp_path / "a.lmd", {"A": INTENSITIES}, integer_bits=stored_bits, P1B=stated_bits)
    assert read_fcs(file)["A"].tolist() == INTENSITIES.tolist()


def test_read_fcs_mixed_byte_order_is_decoded(write_bytes):
    keywords = encode_events({"A": [0]}, integer_bits=32)[0] | {"$BYTEORD": "3,4,1,2", "$P1R": 2**32}
    assert read_fcs(write_bytes(encode_data_set(keywords, bytes([3, 4, 1, 2]))))["A"][0] == 0x04030201


def test_read_fcs_ascii_values_are_decoded(write_bytes):
    keywords = encode_events({"A": [0, 0]})[0] | {"$DATATYPE": "A", "$P1B": 4}
    assert read_fcs(write_bytes(encode_data_set(keywords, b"0012 345")))["A"].tolist() == [12, 345]


def test_read_fcs_flag_bits_above_range_are_masked(tmp_path):
    file = write_fcs(tmp_path / "a.fcs", {"A": [0x8000 + 5]}, integer_bits=16, P1R=1000)
    assert read_fcs(file)["A"][0] == 5


def test_read_fcs_gain_does_not_apply_to_log_or_time_channels(tmp_path):
    keywords = {"P1E": "4,1", "P1R": 1024, "P1G": 2, "P2G": 0.01, "TIMESTEP": 0.01}
    file = write_fcs(tmp_path / "a.fcs", {"A": [256], "Time": [300]}, integer_bits=16, **keywords)
    assert read_fcs(file).to_frame().iloc[0].tolist() == pytest.approx([10, 3])


def test_to_frame_duplicate_detector_names_keeps_both_channels(tmp_path):
    frame = read_fcs(write_fcs(tmp_path / "a.fcs", {"A": [1], "B": [2]}, P2N="A")).to_frame()
    assert frame.to_dict("list") == {"A (P1)": [1], "A (P2)": [2]}


def test_read_fcs_supplemental_text_provides_spillover(write_bytes):
    keywords, data = encode_events({"G": [105], "R": [120]})
    content = encode_data_set(keywords, data, supplement={"$SPILLOVER": "2,G,R,1,0.2,0.05,1"})
    assert read_fcs(write_bytes(content)).to_frame().iloc[0].tolist() == pytest.approx([100, 100])


def test_read_fcs_several_data_sets_are_each_selectable(write_bytes):
    parts = []
    for number, well in enumerate(["A01", "A02", "A03"], 1):
        keywords, data = encode_events({"A": [number] * number})
        parts.append(encode_data_set(keywords | {"$WELLID": well}, data, has_next=number < 3))
    file = write_bytes(b"".join(parts))
    assert list_data_sets(file)[["name", "event_count"]].to_numpy().tolist() == [
        ["A01", 1],
        ["A02", 2],
        ["A03", 3],
    ]
    assert read_fcs(file, data_set=3)["A"].tolist() == [3, 3, 3]
    assert read_events(file, "A", data_set="a02").tolist() == [2, 2]
    with pytest.warns(CellkinWarning, match=r"3 data sets, and data set 1 \('A01'\) was read"):
        assert read_events(file, "A").tolist() == [1]
    with pytest.raises(InputError, match=r"no data set 'B01'.*3 \(A03\)"):
        read_fcs(file, data_set="B01")


def test_read_fcs_matches_flowio_on_instrument_files(public_data):
    files = sorted(public_data.glob("*/*.fcs"))
    assert len(files) > 6
    for file in files:
        events = read_fcs(file, compensate=False)
        if "Cytek" in file.name:  # FlowIO cannot decode this file, which has a 4-decade log amplifier.
            assert len(events) == flowio.FlowData(file, only_text=True).event_count
            assert 1 <= events["FL1"].min() < events["FL1"].max() < 1e4
            continue
        with warnings.catch_warnings(action="ignore"):
            expected = flowio.FlowData(file, ignore_offset_error=True).as_array()
        assert np.allclose(events.to_frame(), expected), file.name
