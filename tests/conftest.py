import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", derandomize=True, max_examples=60, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def public_data():
    if "CELLKIN_DATA" not in os.environ:
        pytest.skip("CELLKIN_DATA is not set to the public data directory")
    return Path(os.environ["CELLKIN_DATA"])


@pytest.fixture
def run_cellkin(tmp_path):
    """A function that runs the command in `tmp_path`, checks its exit status, and returns the process."""

    def run_command(*arguments, status=0):
        command = [sys.executable, "-m", "cellkin", *map(str, arguments)]
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert "Traceback" not in process.stderr, process.stderr
        assert process.returncode == status, process.stderr
        return process

    return run_command
