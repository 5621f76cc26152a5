import pandas as pd
import pytest

import cellkin as ck
from cellkin.errors import CellkinWarning

RECORDING = ck.Characters.from_frame(pd.DataFrame({"colony": [*"AAB"], "cell": [*"aba"], "r1": [0, 1, 1]}))


def test_with_metadata_joins_by_colony_and_cell():
    frame = pd.DataFrame({"colony": [*"BAAC"], "cell": [*"abaa"], "x": [3, 2, 1, 9]})
    assert RECORDING.with_metadata(frame).metadata["x"].tolist() == [1, 2, 3]


def test_with_metadata_joins_by_text_index_and_warns_of_unmatched_cells():
    with pytest.warns(CellkinWarning, match="no row for 1 cells: 'a'"):
        metadata = RECORDING["A"].with_metadata(pd.DataFrame({"x": [2.0]}, ["b"])).metadata
    assert metadata["x"].fillna(0).tolist() == [0, 2]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"cell": ["a", "b"]}, "add a column 'colony'"),
        ({"colony": ["A", "A"], "cell": ["a", "a"]}, "listed twice"),
        ({"colony": ["A", "B"], "cell": ["y", "z"]}, "no cell of metadata"),
        ({"x": [1, 2]}, "2 rows for 3 cells"),
    ],
)
def test_with_metadata_rejects_table_that_cannot_be_joined(columns, message):
    with pytest.raises(ck.InputError, match=message):
        RECORDING.with_metadata(pd.DataFrame(columns))


def test_recording_is_a_collection_of_colony_names():
    assert list(RECORDING) == ["A", "B"]
    assert ("A" in RECORDING, "a" in RECORDING, 0 in RECORDING) == (True, False, False)
