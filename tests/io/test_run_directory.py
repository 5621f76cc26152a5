import pytest

import cellkin as ck
from cellkin.errors import OutputDirectoryError
from cellkin.io.run_directory import RunDirectory, write_atomically


def open_run(directory, seed=0, **options):
    return RunDirectory(directory, command="test", settings={"seed": seed}, **options)


def write_run(directory, file_name="a.txt", seed=0, **options):
    with open_run(directory, seed, **options) as run:
        run.write_file(file_name, f"seed {seed}")


def fail_after_checkpoint(directory, error):
    with open_run(directory) as run:
        run.write_file("a.txt", "partial")
        write_atomically(run.checkpoint_directory / "0", b"checkpoint")
        raise error


def list_file_names(directory):
    return sorted(path.name for path in directory.iterdir())


def test_run_directory_after_input_error_is_removed(tmp_path):
    with pytest.raises(ck.InputError, match="invalid"):
        fail_after_checkpoint(tmp_path / "out", ck.InputError("invalid"))
    assert list_file_names(tmp_path) == []


@pytest.mark.parametrize(("seed", "is_resumed"), [(0, True), (1, False)])
def test_run_directory_after_interruption_offers_checkpoints_to_same_run_only(tmp_path, seed, is_resumed):
    with pytest.raises(KeyboardInterrupt):
        fail_after_checkpoint(tmp_path, KeyboardInterrupt())
    with open_run(tmp_path, seed, overwrite=True) as run:
        assert (run.checkpoint_directory / "0").exists() == is_resumed
    assert list_file_names(tmp_path) == ["run.json"]


def test_run_directory_with_different_run_requires_overwrite(tmp_path):
    write_run(tmp_path)
    write_run(tmp_path)
    with pytest.raises(OutputDirectoryError, match="another run's results.*--overwrite"):
        write_run(tmp_path, seed=1)
    assert (tmp_path / "a.txt").read_text() == "seed 0"


def test_overwrite_removes_previous_outputs_and_keeps_user_files(tmp_path):
    write_run(tmp_path)
    (tmp_path / "notes.txt").write_text("user content")
    write_run(tmp_path, "b.txt", seed=1, overwrite=True)
    assert list_file_names(tmp_path) == ["b.txt", "notes.txt", "run.json"]


def test_write_file_over_user_file_is_rejected(tmp_path):
    (tmp_path / "a.txt").write_text("user content")
    with pytest.raises(OutputDirectoryError, match="a.txt exists"):
        write_run(tmp_path)
    assert list_file_names(tmp_path) == ["a.txt"]
    assert (tmp_path / "a.txt").read_text() == "user content"


def test_overwrite_that_would_remove_input_is_rejected(tmp_path):
    write_run(tmp_path)
    with pytest.raises(OutputDirectoryError, match="an input"):
        write_run(tmp_path, "b.txt", inputs=[tmp_path / "a.txt"], overwrite=True)
    assert (tmp_path / "a.txt").read_text() == "seed 0"


def test_run_directory_locked_by_another_run_is_rejected(tmp_path):
    with open_run(tmp_path), pytest.raises(OutputDirectoryError, match="in use"):
        write_run(tmp_path)
