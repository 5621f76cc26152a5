import json
import os
from pathlib import Path

import pytest

import cellkin as ck
from cellkin.errors import OutputDirectoryError
from cellkin.io.protection import add_checksum, save_json_file
from cellkin.io.run_directory import RunDirectory, add_run_file


def write_run(directory, content="output", **options):
    with RunDirectory(directory, command="test", overwrite=True, **options) as run:
        run.write_file("a.txt", content)


def take_snapshot(directory):
    return {
        path: path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes()
        for path in directory.rglob("*")
    }


def assert_rejected(directory, message, function, *args, **kwargs):
    before = take_snapshot(directory)
    with pytest.raises(OutputDirectoryError, match=message):
        function(*args, **kwargs)
    assert take_snapshot(directory) == before


@pytest.mark.parametrize(
    "create",
    [lambda path: path.write_text("user"), lambda path: path.symlink_to("absent"), Path.mkdir],
    ids=["file", "dangling-link", "directory"],
)
def test_overwrite_of_foreign_entry_is_rejected(tmp_path, create):
    create(tmp_path / "a.txt")
    assert_rejected(tmp_path, "not written by cellkin", write_run, tmp_path)


@pytest.mark.parametrize("name", ["run.json", ".cellkin-lock", ".cellkin-partial"])
def test_overwrite_through_link_with_reserved_name_is_rejected(tmp_path, name):
    write_run(tmp_path / "other")
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).symlink_to(tmp_path / "other" / "run.json")
    assert_rejected(tmp_path, "not written by cellkin", write_run, tmp_path / "out")


def test_overwrite_of_edited_output_is_rejected(tmp_path):
    write_run(tmp_path)
    (tmp_path / "a.txt").write_text("edited")
    assert_rejected(tmp_path, "has been modified", write_run, tmp_path)


def test_overwrite_of_run_without_digests_compares_modification_times(tmp_path):
    def remove_digests():
        manifest = json.loads((tmp_path / "run.json").read_text())
        del manifest["outputs"]
        (tmp_path / "run.json").write_text(json.dumps(manifest))

    write_run(tmp_path)
    remove_digests()
    write_run(tmp_path, "second")
    remove_digests()
    later = (tmp_path / "run.json").stat().st_mtime + 60
    os.utime(tmp_path / "a.txt", (later, later))
    assert_rejected(tmp_path, "has been modified", write_run, tmp_path)


def test_commit_over_file_created_during_run_is_rejected(tmp_path):
    def create_file_during_run():
        with RunDirectory(tmp_path) as run:
            run.write_file("a.txt", "output")
            (tmp_path / "a.txt").write_text("user")

    with pytest.raises(OutputDirectoryError, match="not written by cellkin"):
        create_file_during_run()
    assert take_snapshot(tmp_path) == {tmp_path / "a.txt": b"user"}


def test_commit_interrupted_by_crash_is_completed_by_next_run(tmp_path, monkeypatch):
    write_run(tmp_path)
    replace = Path.replace

    def fail_on_manifest(path, target):
        if target == tmp_path / "run.json":
            raise OSError("disk full")
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", fail_on_manifest)
        with pytest.raises(OSError, match="disk full"):
            write_run(tmp_path, "second")
    write_run(tmp_path, "third")
    assert (tmp_path / "a.txt").read_text() == "third"


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_overwrite_of_linked_input_is_rejected(tmp_path, link):
    write_run(tmp_path / "out")
    link(tmp_path / "input.txt", tmp_path / "out" / "a.txt")
    assert_rejected(tmp_path, "is an input", write_run, tmp_path / "out", inputs=[tmp_path / "input.txt"])


def test_overwrite_keeps_unrelated_names(tmp_path):
    write_run(tmp_path)
    for name in ("run.json.tmp", "a copy.txt"):
        (tmp_path / name).write_text("user")
    write_run(tmp_path, "second")
    assert [(tmp_path / name).read_text() for name in ("run.json.tmp", "a copy.txt")] == ["user"] * 2


def test_command_with_its_input_run_as_output_is_rejected(tmp_path, run_cellkin):
    simulation = ck.simulate.colonies(3, seed=0)
    ck.reconstruct(simulation.recording, method="nj").save(tmp_path / "run")
    ck.switching.simulate(simulation.trees, unit="generations", gene="g").to_csv(tmp_path / "g.csv")
    (tmp_path / "link").symlink_to("run")
    before = take_snapshot(tmp_path)
    arguments = ["g.csv", "--gene", "g", "--run", "run", "--out", "link", "--overwrite"]
    assert "is an input" in run_cellkin("switching", *arguments, status=2).stderr
    assert take_snapshot(tmp_path) == before


def test_save_updates_loaded_result_but_does_not_delete_it(tmp_path):
    ck.simulate.colonies(2).save(tmp_path)
    ck.load(tmp_path).save(tmp_path, overwrite=True)
    result = ck.reconstruct(ck.load(tmp_path).recording, method="nj")
    assert_rejected(tmp_path, "is an input", result.save, tmp_path, overwrite=True)


def test_save_that_would_delete_its_readout_is_rejected(tmp_path):
    recording = ck.simulate.colonies(2).recording
    ck.reconstruct(recording, method="nj").save(tmp_path)
    path = add_run_file(tmp_path, "readout.csv", recording.to_frame().to_csv(index=False))
    result = ck.reconstruct(ck.read_recording(path), method="nj")
    assert_rejected(tmp_path, r"readout\.csv is an input", result.save, tmp_path, overwrite=True)


def test_add_run_file_replaces_only_its_own_unmodified_file(tmp_path):
    write_run(tmp_path)
    add_run_file(tmp_path, "page.html", "first")
    assert add_run_file(tmp_path, "page.html", "second").read_text() == "second"
    (tmp_path / "page.html").write_text("edited")
    assert_rejected(tmp_path, "has been modified", add_run_file, tmp_path, "page.html", "third")


def test_save_json_file_replaces_only_unmodified_output_outside_runs(tmp_path):
    first, second = (json.dumps(add_checksum({"rate": rate})) for rate in (0.25, 0.5))
    path = tmp_path / "model.json"
    save_json_file(path, first)
    save_json_file(path, second)
    assert path.read_text() == second
    for content in (second.replace("0.5", "0.6"), "[1]", "cell,r1"):
        path.write_text(content)
        assert_rejected(tmp_path, "never replaced", save_json_file, path, first)
    write_run(tmp_path, first)
    assert_rejected(tmp_path, "belongs to the run", save_json_file, tmp_path / "a.txt", second)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [(",8", ",eight", r"colonies\.csv, row 2: cells is 'eight'"), ("cells", "size", "its columns are")],
)
def test_load_of_edited_table_names_the_location(tmp_path, old, new, message):
    ck.simulate.colonies(2).save(tmp_path)
    path = tmp_path / "colonies.csv"
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(ck.InputError, match=message):
        ck.load(tmp_path)


def test_tree_source_after_change_of_directory_loads_its_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ck.reconstruct(ck.simulate.colonies(2).recording, method="nj").save("run")
    trees = ck.read_trees("run/trees.nwk")
    monkeypatch.chdir(tmp_path / "run")
    assert trees.source.method == "nj"
