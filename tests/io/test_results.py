import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import cellkin as ck
from cellkin.io.results import ResultWriter
from cellkin.io.run_directory import RunDirectory
from cellkin.io.storage import ChunkStream, restore_value, store_value


@pytest.fixture(scope="module")
def reconstruction():
    return ck.reconstruct(ck.simulate.colonies(4).recording, method="nj", bootstrap=5)


def store_and_restore(value, directory):
    with RunDirectory(directory) as run:
        descriptor = store_value(value, "value", run)
    return restore_value(json.loads(json.dumps(descriptor, allow_nan=False)), directory)


def test_stored_table_restores_floats_bit_for_bit(tmp_path):
    rng = np.random.default_rng(0)
    random_bit_patterns = rng.integers(0, 2**64, 20_000, np.uint64).view(np.float64)
    edge_cases = [5e-324, 2.2250738585072011e-308, 1.7976931348623157e308, 1e23, -0.0, np.inf, -np.inf]
    values = np.concatenate(
        [random_bit_patterns[~np.isnan(random_bit_patterns)], rng.random(20_000), edge_cases]
    )
    restored = store_and_restore(pd.DataFrame({"value": values}), tmp_path)["value"].to_numpy()
    np.testing.assert_array_equal(restored.view(np.uint64), values.view(np.uint64))


def test_stored_table_restores_text_dtypes_and_index(tmp_path):
    table = pd.DataFrame(
        {
            "name": ["NA", "007", "=1+1", "'=x", 'a,"b"\nc', ""],
            "count": pd.array([1, None, 3, 4, 5, 6], "Int64"),
            "score": np.array([0.1, np.nan, 1, 2, 3, 4], np.float32),
            "is_valid": [True, False] * 3,
        }
    ).set_index("name")
    pd.testing.assert_frame_equal(store_and_restore(table, tmp_path), table, check_exact=True)


def test_stored_containers_restore_types_and_nonfinite_floats(tmp_path):
    value = {"record": (1, [np.inf, None]), 2: np.float32(0.5)}
    assert store_and_restore(value, tmp_path) == value


def test_stored_arrow_chunks_are_restored_as_one_table(tmp_path):
    table = pa.table({"colony": ["a", "b"], "draws": pa.array([b"\x00", b""], pa.large_binary())})
    assert store_and_restore(ChunkStream([table[:1], table[1:]]), tmp_path).equals(table)


def test_result_writer_with_chunks_matches_save(reconstruction, tmp_path):
    parts = [reconstruction.select(colonies) for colonies in (["colony1"], ["colony2", "colony3", "colony4"])]
    with RunDirectory(tmp_path / "streamed") as run:
        writer = ResultWriter(ck.Reconstruction, run)
        writer.append_chunk("recording", parts[1].recording)
        writer.write_chunks("recording", (part.recording for part in parts))
        for part in parts:
            writer.append_chunk("trees", part.trees)
            writer.append_chunk("colonies", part.colonies)
        assert writer.get_staging_path("trees").read_text() == reconstruction.trees.to_newick()
        writer.write_field("settings", reconstruction.settings)
        writer.write_field("failures", reconstruction.failures)
        for name in ("clade_table", "cell_table", "stored_draws"):
            writer.write_field(name, getattr(reconstruction, name))
        writer.finish()
    reconstruction.save(tmp_path / "saved")
    # The digests differ, because recording.arrow has one record batch per chunk.
    streamed, saved = (
        json.loads((tmp_path / name / "run.json").read_text()) for name in ("streamed", "saved")
    )
    assert streamed | {"outputs": None} == saved | {"outputs": None}
    for name in ("trees.nwk", "colonies.csv", "failures.csv"):
        assert (tmp_path / "streamed" / name).read_bytes() == (tmp_path / "saved" / name).read_bytes()
    restored_recording = ck.load(tmp_path / "streamed").recording
    pd.testing.assert_frame_equal(restored_recording.to_frame(), reconstruction.recording.to_frame())


def test_result_writer_rejects_unknown_and_missing_fields(reconstruction, tmp_path):
    with RunDirectory(tmp_path) as run:
        writer = ResultWriter(ck.Reconstruction, run)
        with pytest.raises(TypeError, match="no field 'tree'"):
            writer.write_field("tree", reconstruction.trees)
        writer.write_field("trees", reconstruction.trees)
        writer.write_chunks("colonies", [])
        with pytest.raises(TypeError, match="'colonies', 'failures', 'recording', 'settings'"):
            writer.finish()
        assert "result" not in run.manifest


@pytest.mark.parametrize(
    ("manifest", "expected_message"),
    [
        (None, "no finished result"),
        ({"format_version": 1}, "no finished result"),
        ({"name": "another tool"}, "not written by cellkin"),
        ({"format_version": 99, "version": "9.0", "result": {}}, "cellkin 9.0.*upgrade"),
        ({"format_version": 1, "result": {"record": "comparison"}}, "corrupt"),
        ({"format_version": 1, "result": {"record": "comparison", "fields": {}}}, "corrupt"),
    ],
)
def test_load_without_readable_result_raises_input_error(tmp_path, manifest, expected_message):
    if manifest is not None:
        (tmp_path / "run.json").write_text(json.dumps(manifest))
    with pytest.raises(ck.InputError, match=expected_message):
        ck.load(tmp_path)
