"""After a fault in a running command, repeating the command must produce identical files."""

import os
import re
import signal
import subprocess
import sys
import time

import pytest

import cellkin as ck
from cellkin.tables.spreadsheet import encode_csv

pytestmark = pytest.mark.skipif(os.name != "posix", reason="requires POSIX signals and resource limits")

OPTIONS = ["--method", "nj", "--bootstrap", "300", "--threads", "1"]
TIMEOUT_SECONDS = 300
POLL_INTERVAL_SECONDS = 0.002
# The command logs progress to stderr at fixed wall-clock intervals, so a slow run prints more lines.
PROGRESS_LINE = re.compile(r".*: \d+% done, .* left")


def start_command(readout, output_directory, *, max_file_size=None):
    entry_point = ["-m", "cellkin"]
    if max_file_size is not None:
        limit = f"resource.setrlimit(resource.RLIMIT_FSIZE, ({max_file_size}, {max_file_size}))"
        entry_point = ["-c", f"import resource; {limit}; import cellkin.__main__"]
    command = [sys.executable, *entry_point, "reconstruct", readout, *OPTIONS, "--out", output_directory]
    # A shell starts background jobs with SIGINT ignored. A child inherits that, but not a handler.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    finally:
        signal.signal(signal.SIGINT, previous_handler)


def wait_for_exit(process, expected_statuses):
    """Check the exit status, and return the lines of stderr other than progress."""
    _, stderr = process.communicate(timeout=TIMEOUT_SECONDS)
    assert "Traceback" not in stderr
    assert process.returncode in expected_statuses, stderr
    return [line for line in stderr.splitlines() if not PROGRESS_LINE.fullmatch(line)]


def read_outputs(output_directory):
    return {name: (output_directory / name).read_bytes() for name in ("trees.nwk", "colonies.csv")}


def read_checkpoint_times(output_directory):
    paths = output_directory.glob(".cellkin-partial/checkpoints/*.arrow")
    return {path.name: path.stat().st_mtime_ns for path in paths}


def run_until_write_failure(readout, output_directory, expected_outputs):
    # A file size limit fails writes as a full disk does. This one admits checkpoints but not trees.nwk.
    max_file_size = len(expected_outputs["trees.nwk"]) // 2
    return wait_for_exit(start_command(readout, output_directory, max_file_size=max_file_size), {1})


def assert_resume_completes(readout, output_directory, expected_outputs):
    assert not (output_directory / "trees.nwk").exists()
    wait_for_exit(start_command(readout, output_directory), {0})
    assert read_outputs(output_directory) == expected_outputs
    assert not list(output_directory.glob(".*"))


@pytest.fixture(scope="module")
def readout(tmp_path_factory):
    path = tmp_path_factory.mktemp("resume") / "readout.csv"
    path.write_bytes(encode_csv(ck.simulate.colonies(4000, seed=0, barcodes=6).recording.to_frame()))
    return path


@pytest.fixture(scope="module")
def expected_outputs(readout):
    output_directory = readout.parent / "uninterrupted"
    wait_for_exit(start_command(readout, output_directory), {0})
    return read_outputs(output_directory)


@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGKILL"])
def test_reconstruct_after_signal_reuses_checkpoints(readout, expected_outputs, tmp_path, signal_name):
    process = start_command(readout, tmp_path)
    while not read_checkpoint_times(tmp_path):
        assert process.poll() is None
        time.sleep(POLL_INTERVAL_SECONDS)
    process.send_signal(signal.Signals[signal_name])
    wait_for_exit(process, {128 + signal.SIGINT, -signal.SIGKILL})
    initial_times = read_checkpoint_times(tmp_path)
    # A successful run deletes its checkpoints, so they are inspected after one that fails at the end.
    run_until_write_failure(readout, tmp_path, expected_outputs)
    assert initial_times.items() < read_checkpoint_times(tmp_path).items()
    assert_resume_completes(readout, tmp_path, expected_outputs)


def test_reconstruct_after_write_failure_reports_one_line_and_resumes(readout, expected_outputs, tmp_path):
    error_lines = run_until_write_failure(readout, tmp_path, expected_outputs)
    assert len(error_lines) == 1, error_lines
    assert "File too large" in error_lines[0]
    assert read_checkpoint_times(tmp_path)
    assert_resume_completes(readout, tmp_path, expected_outputs)
