"""The output directory of a command, with settings derived from its parsed parameters."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from cellkin.io.run_directory import RunDirectory

# These do not affect the result, so a run may resume with other values.
_EXECUTION_PARAMETERS = frozenset({"out", "overwrite", "threads", "scheduler"})


@contextmanager
def run_command(context: typer.Context, inputs: Iterable[Path] = ()) -> Iterator[RunDirectory]:
    """Open the `--out` directory of the running command.

    Every parameter that can affect the result is stored in run.json, and decides whether an earlier run in
    the directory is the same run. `inputs` lists the files that the command reads.
    """
    from cellkin.io.run_directory import RunDirectory

    input_files = list(inputs)
    input_paths = set(map(str, input_files))

    def to_setting(value: object) -> object:
        if isinstance(value, tuple | list):
            return [to_setting(item) for item in value]
        # Inputs are identified by name and hash, so that a moved directory still resumes.
        if isinstance(value, Path) or (isinstance(value, str) and str(Path(value)) in input_paths):
            return Path(value).name
        return value

    settings = {
        name: to_setting(value)
        for name, value in sorted(context.params.items())
        if name not in _EXECUTION_PARAMETERS
    }
    with RunDirectory(
        context.params["out"],
        command=context.command_path.removeprefix(context.find_root().command_path).strip(),
        settings=settings,
        inputs=input_files,
        overwrite=context.params["overwrite"],
    ) as run:
        yield run
