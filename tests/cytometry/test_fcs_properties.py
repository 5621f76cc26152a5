"""Round trips through the reference writer, and mutations of its output."""

import struct
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cellkin import InputError
from cellkin.cytometry import read_fcs
from cellkin.cytometry.fcs.keywords import parse_text_segment
from tests.reference.fcs import encode_data_set, encode_events, encode_text

DELIMITERS = st.sampled_from("/|\\\f\n*!")
SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=120)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("fcs") / "a.fcs"


@st.composite
def draw_data_set(draw):
    """Return the encoded data set and its rows of values."""
    fields = draw(
        st.lists(
            st.sampled_from([("F", 32), ("D", 64), *(("I", bits) for bits in (8, 16, 24, 32, 40, 64))]),
            min_size=1,
            max_size=4,
        )
    )
    value_strategies = [
        st.integers(0, 2**bits - 1) if data_type == "I" else st.floats(allow_nan=False, width=bits)
        for data_type, bits in fields
    ]
    rows = draw(st.lists(st.tuples(*value_strategies), min_size=2, max_size=5))
    byte_order = draw(st.sampled_from(["little", "big"]))
    prefix = "<" if byte_order == "little" else ">"
    data = b"".join(
        value.to_bytes(bits // 8, byte_order)
        if data_type == "I"
        else struct.pack(prefix + data_type.lower(), value)
        for row in rows
        for value, (data_type, bits) in zip(row, fields, strict=True)
    )
    keywords = {
        "$PAR": len(fields),
        "$TOT": len(rows),
        "$DATATYPE": "F",
        "$BYTEORD": "1,2,3,4" if byte_order == "little" else "4,3,2,1",
    }
    for number, (data_type, bits) in enumerate(fields, 1):
        keywords |= {
            f"$P{number}N": f"C{number}",
            f"$P{number}S": draw(st.sampled_from(["", "CD4", "a/b", "x|y\\", "µ"])),
            f"$P{number}DATATYPE": data_type,
            f"$P{number}B": bits,
            f"$P{number}R": 2**bits,
        }
    end_shift = (0, draw(st.integers(-1, 1)))
    content = encode_data_set(
        dict(draw(st.permutations(list(keywords.items())))),
        data,
        version="3.2",
        delimiter=draw(DELIMITERS),
        padding=draw(st.integers(0, 3)),
        header_shift=end_shift,
        text_shift=draw(st.sampled_from([None, end_shift])),
    )
    return content, [list(map(float, row)) for row in rows]


@SEEDED
@given(draw_data_set())
def test_read_fcs_any_encoding_round_trips(file, data_set):
    content, rows = data_set
    file.write_bytes(content)
    assert read_fcs(file).to_frame().to_numpy().tolist() == rows


@SEEDED
@given(st.dictionaries(st.text("AB$1", min_size=1), st.text("a1,/|\\*!µ"), max_size=6), DELIMITERS)
def test_parse_text_segment_escaped_and_empty_values_round_trip(keywords, delimiter):
    expected = {name: value for name, value in keywords.items() if value}
    assert parse_text_segment(encode_text(keywords, delimiter), delimiter.encode()) == expected


KEYWORDS, DATA = encode_events({"G": [1, 2, 3], "R": [4, 5, 6], "Time": [0, 1, 2]}, integer_bits=16)
KEYWORDS |= {"$P1E": "4,1", "$P2G": 2, "$TIMESTEP": 0.1}
VALID_CONTENT = encode_data_set(
    KEYWORDS, DATA, padding=2, supplement={"SPILL": "2,G,R,1,0.1,0.2,1"}, has_next=True
) + encode_data_set(KEYWORDS, DATA, padding=0)
REPLACEMENTS = st.binary(max_size=2) | st.sampled_from([b"|", b"9", b"0", b"-", b",", b"1e99", b"nan", b"*"])


@settings(SEEDED, max_examples=400)
@given(st.lists(st.tuples(st.integers(0, len(VALID_CONTENT) - 1), REPLACEMENTS), min_size=1, max_size=4))
def test_read_fcs_mutated_file_is_read_or_raises_one_line_input_error(file, mutations):
    content = bytearray(VALID_CONTENT)
    for offset, replacement in mutations:
        content[offset : offset + max(len(replacement), 1)] = replacement
    file.write_bytes(content)
    for data_set in (1, 2):
        try:
            with warnings.catch_warnings(action="error"):
                read_fcs(file, data_set=data_set).to_frame()
        except InputError as error:
            message = str(error)
            assert str(file) in message
            assert "\n" not in message
            assert "Error" not in message
