import bz2
import csv
import gzip
import io
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cellkin as ck
from cellkin.tables import delimited
from cellkin.tables.files import read_table
from cellkin.tables.spreadsheet import encode_csv

CLEAN = """colony,cell,barcode,total,colocalized,x
A,NA,b1,10,9,1.5
A,NA,b2,4,0,1.5
A,007,b1,3,3,2.25
B,007,b2,1200,1,0.5
"""

FORMS = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "other letter case": CLEAN.replace("colony,cell,barcode,total", "Colony,CELL,Barcode,Total"),
    "british spelling": CLEAN.replace("colocalized", "Colocalised"),
    "stray spaces": CLEAN.replace(",", " , "),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,,,\n  \n"),
    "a title": "Screen 4, plate 2\n\n" + CLEAN,
    "a spreadsheet's title": "Screen 4,,,,,\n,,,,,\n" + CLEAN,
    "excel's separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "counts as decimals": CLEAN.replace(",10,9,", ",10.0,9.00,"),
    "spaced thousands": CLEAN.replace("1200", "1\u00a0200"),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "trailing delimiters": CLEAN.replace("\n", ",,\n"),
    "pandas' index": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "r's row names": "".join(f"{f'{i},' if i else ''}{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "a title on two lines": '"Screen 4\nplate 2",,,,,\n' + CLEAN,
    "metadata on a cell's first row": CLEAN.replace("4,0,1.5", "4,0,"),
}


@pytest.fixture
def write_file(tmp_path):
    def write_file(content, name="readout.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write_file


def assert_matches_clean(recording):
    assert recording.colonies == ["A", "B"]
    assert recording.cells == ["NA", "007", "007"]
    assert recording.total.tolist() == [[10, 4], [3, 0], [0, 1200]]
    assert recording.colocalized.tolist() == [[9, 0], [3, 0], [0, 1]]
    assert recording.metadata["x"].tolist() == [1.5, 2.25, 0.5]


@pytest.mark.parametrize("form", FORMS)
def test_read_recording_equivalent_forms_give_same_result(write_file, form):
    assert_matches_clean(ck.read_recording(write_file(FORMS[form])))


def test_read_recording_binary_formats_match_csv(write_file, tmp_path):
    frame = pd.read_csv(write_file(CLEAN), dtype={"cell": str}, keep_default_na=False)
    frame.to_parquet(tmp_path / "a.parquet")
    with pd.ExcelWriter(tmp_path / "a.xlsx") as workbook:
        pd.DataFrame({"notes": ["plated on Monday"]}).to_excel(workbook, sheet_name="notes", index=False)
        frame.to_excel(workbook, sheet_name="readout", index=False, startrow=2, startcol=1)
    write_file(gzip.compress(CLEAN.encode()), "a.csv.gz")
    write_file(gzip.compress(CLEAN.encode()), "B.CSV.GZ")
    write_file(bz2.compress(CLEAN.encode()), "a.tab.bz2")
    write_file((tmp_path / "a.xlsx").read_bytes(), "a.xlsm")
    for name in ("a.parquet", "a.xlsx", "a.xlsm", "a.csv.gz", "B.CSV.GZ", "a.tab.bz2"):
        assert_matches_clean(ck.read_recording(tmp_path / name))
    assert_matches_clean(ck.Counts.from_frame(frame))
    assert_matches_clean(ck.Counts.from_frame(frame.astype("category").set_index(["colony", "cell"])))


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (
            CLEAN.replace("1200", '"1,200"'),
            "a.csv",
            "row 5: total is '1,200', whose separator may be decimal",
        ),
        (
            CLEAN.replace(",", ";").replace("1200", "1.000"),
            "a.csv",
            "row 5: total is '1.000', whose separator",
        ),
        (CLEAN + "\n  \nB,c\n", "a.csv", "row 8: the header has 6 fields, but this row has 2"),
        ("Title\n" + CLEAN + "\n  \nB,c,b1,many,0,1\n", "a.csv", "row 9: total is 'many'"),
        (CLEAN.replace(",x", ",total"), "a.csv", "two columns are called 'total'"),
        (CLEAN.replace("4,0,1.5", '4,0,"1.5'), "a.csv", "row 3: a quote"),
        (CLEAN.replace("4,0,1.5", '4,0,"1.5').replace("2.25", '2.25"'), "a.csv", "row 3: a quote"),
        (CLEAN.replace("A,007", 'A,"007'), "a.csv", "row 4: a quote"),
        (CLEAN.replace(",x", ',"x'), "a.csv", "row 1: a quote"),
        (bytes(range(256)), "a.csv", "not a text file|mixes text encodings"),
        (pickle.dumps(CLEAN), "a.pkl", "a Python pickle"),
        (CLEAN, "a.xls", "save the table as"),
        ("", "a.csv", "no rows"),
        (CLEAN.splitlines()[0], "a.csv", "no rows"),
        (gzip.compress(CLEAN.encode())[:-20], "a.csv.gz", "cannot be read"),
        (CLEAN, "a.parquet", "cannot be read"),
        (CLEAN, "a.xlsx", "cannot be read"),
    ],
)
def test_read_recording_invalid_file_names_location_and_cause(write_file, content, name, message):
    with pytest.raises(ck.InputError, match=f"{name}.*({message})"):
        ck.read_recording(write_file(content, name))


def test_read_table_keeps_row_numbers_across_blocks(write_file, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 64)
    lines = ["line,other"] + [" " if line % 7 == 0 else f"{line},x" for line in range(2, 200)]
    table = read_table(write_file("\n".join(lines)))
    np.testing.assert_array_equal(table.row_numbers, table.parse_floats("line"))


def test_read_table_single_column_keeps_decimal_commas(write_file):
    assert read_table(write_file("FITC\n1,5\n22,25\n3,125\n")).parse_floats("FITC").tolist() == [
        1.5,
        22.25,
        3.125,
    ]


def test_encode_csv_escapes_formulas_and_round_trips(write_file):
    names = ["=SUM(A1)", "+1", "@x", "-x", "'=y", 'a,"b"', "two\nlines", "NA", "007", "-3"]
    content = encode_csv(pd.DataFrame({"name": names, "=value": np.arange(10) / 3}))
    assert not any(line.startswith(("=", "+", "@", "-x")) for line in content.decode().splitlines())
    table = read_table(write_file(content))
    assert table.get_texts("name") == names
    assert table.parse_floats("=value").tolist() == (np.arange(10) / 3).tolist()


def test_read_table_rejects_final_row_of_totals(tmp_path):
    (file := tmp_path / "cells.csv").write_text("colony,n\nA,1\nB,2\nTotal,3\n\n")
    with pytest.raises(ck.InputError, match="row 4: 'Total' looks like a summary"):
        read_table(file)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("block_bytes", [64, 1 << 20])
def test_read_table_decodes_excel_encodings(write_file, monkeypatch, encoding, block_bytes):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", block_bytes)
    names = [*["plain"] * 40, *["Zürich", "5 µm", "€"] * 20]
    content = "name\tnumber\r\n" + "".join(f"{name}\t1\r\n" for name in names)
    assert read_table(write_file(content.encode(encoding))).get_texts("name") == names


def test_read_table_keeps_line_break_in_quoted_header(write_file):
    table = read_table(write_file('cell,r1,"Area\n(um2)"\na,1,5.5\nb,0,x\n'))
    assert table.columns == ["cell", "r1", "Area\n(um2)"]
    assert table.row_numbers.tolist() == [2, 3]


FIELDS = st.text(st.sampled_from('ab1 ,;"\té'), max_size=6).map(lambda text: f"x{text}y")


@given(
    rows=st.lists(
        st.tuples(FIELDS, FIELDS, FIELDS, st.sampled_from(["", "two\nlines"])), min_size=1, max_size=30
    ),
    delimiter=st.sampled_from(",;\t"),
    line_end=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-16", "cp1252"]),
    block_bytes=st.sampled_from([32, 200, 1 << 20]),
)
def test_read_table_inverts_csv_writer(
    tmp_path, monkeypatch, rows, delimiter, line_end, encoding, block_bytes
):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", block_bytes)
    header = ["cell", "first", "second", "note"]
    csv.writer(
        text := io.StringIO(), delimiter=delimiter, lineterminator=line_end, quoting=csv.QUOTE_ALL
    ).writerows([header, *rows])
    (tmp_path / "table.csv").write_bytes(text.getvalue().encode(encoding))
    table = read_table(tmp_path / "table.csv", expected=["cell"])
    assert list(zip(*map(table.get_texts, header), strict=True)) == rows


@given(
    st.lists(st.tuples(st.integers(0, len(CLEAN)), st.sampled_from([*b'",;\n\r\0-.e9 ', 255])), max_size=4)
)
def test_read_recording_corrupted_file_parses_or_raises_input_error(tmp_path, insertions):
    content = bytearray(CLEAN.encode())
    for position, byte in insertions:
        content.insert(position, byte)
    (tmp_path / "table.csv").write_bytes(content)
    try:
        recording = ck.read_recording(tmp_path / "table.csv")
    except ck.InputError as error:
        assert "table.csv" in str(error)  # noqa: PT017
    else:
        assert np.count_nonzero(recording.total) == 4
