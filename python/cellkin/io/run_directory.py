"""An output directory that never holds a partial result, or files of two different runs."""

import json
import os
import shutil
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from cellkin import _core
from cellkin._util.paths import PathLike, as_path
from cellkin._util.validation import validate_bool
from cellkin.errors import InputError, OutputDirectoryError
from cellkin.io.manifest import (
    FORMAT_VERSION,
    MANIFEST_NAME,
    OutputHashes,
    describe_input,
    encode_manifest,
    get_output_hashes,
    get_result_kind,
    hash_file,
    read_manifest,
)
from cellkin.io.protection import (
    check_unmodified,
    get_file_identities,
    is_registered_input,
    write_atomically,
)

__all__ = ["MANIFEST_NAME", "RunDirectory", "add_run_file", "read_manifest", "write_atomically"]

_STAGING_DIRECTORY_NAME = ".cellkin-partial"
_LOCK_FILE_NAME = ".cellkin-lock"
# Two runs are the same run if their manifests agree on these keys.
_IDENTITY_KEYS = ("command", "settings", "inputs")


class RunDirectory:
    """A context manager that locks an output directory, stages files, and commits them all on success.

    If the run fails, `checkpoint_directory` is kept, so that the same command can resume.

    Parameters
    ----------
    path
        The output directory. It is created if necessary.
    command, settings, inputs
        The identity of the run: a command name, JSON-compatible options, and the files, run directories
        and Zarr stores that it reads.
        Without `command`, the run differs from every earlier run.
    overwrite
        Whether to replace a different run. Inputs, modified outputs and foreign files are never replaced.

    Attributes
    ----------
    manifest
        The content of run.json. Callers may add keys until the context exits.
    """

    def __init__(
        self,
        path: PathLike,
        *,
        command: str | None = None,
        settings: Mapping[str, object] | None = None,
        inputs: Iterable[PathLike] = (),
        overwrite: bool = False,
    ) -> None:
        self.path = as_path(path)
        self._overwrite = validate_bool("overwrite", overwrite)
        self._staging_directory = self.path / _STAGING_DIRECTORY_NAME
        self._staged_files_directory = self._staging_directory / "files"
        self._input_paths = [as_path(input_path) for input_path in inputs]
        self._input_identities = get_file_identities(self._input_paths)
        # The files of earlier runs in this directory, which the commit removes.
        self._previous_hashes: OutputHashes = {}
        self._previous_kind: str | None = None
        self._is_resumed = False
        self.manifest: dict[str, Any] = {
            "version": _core.__version__,
            "format_version": FORMAT_VERSION,
            "command": command,
            # The round trip makes the settings comparable with those read from an earlier manifest.
            "settings": json.loads(json.dumps(settings or {}, default=str)),
            "inputs": [describe_input(input_path) for input_path in self._input_paths],
        }

    @property
    def checkpoint_directory(self) -> Path:
        """The directory for completed units of work. It exists only once a checkpoint has been written."""
        return self._staging_directory / "checkpoints"

    def get_staging_path(self, name: str) -> Path:
        """Return the path at which to write the output file `name`, after checking that it may be created."""
        # The earlier run's files are checked on entry, and every file again before the commit.
        if name not in self._previous_hashes:
            self._check_replaceable(name)
        return self._staged_files_directory / name

    def write_file(self, name: str, content: str | bytes) -> None:
        """Stage the output file `name`. Text is encoded as UTF-8."""
        self.get_staging_path(name).write_bytes(content.encode() if isinstance(content, str) else content)

    def __enter__(self) -> Self:
        if self.path.exists() and not self.path.is_dir():
            raise OutputDirectoryError(f"{self.path} is a file; pass a directory for the results")
        with ExitStack() as cleanup:
            if not self.path.exists():
                self.path.mkdir(parents=True, exist_ok=True)
                cleanup.callback(_remove_if_empty, self.path)
            self._check_reserved_names()
            _acquire_lock(self.path, cleanup)
            self._prepare_staging_directory()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with self._cleanup:
            if error_type is not None:
                self._roll_back(error_type)
                return
            try:
                self._check_commit()
            except OutputDirectoryError:
                self._roll_back(OutputDirectoryError)
                raise
            self._commit_files()
            self._clear_staging_directory(keep_checkpoints=False)

    def _roll_back(self, error_type: type[BaseException]) -> None:
        # Invalid input fails again on a retry, so it discards new checkpoints but not inherited ones.
        is_permanent = issubclass(error_type, InputError) and not issubclass(error_type, OutputDirectoryError)
        is_resumable = self._is_resumed or (self.checkpoint_directory.exists() and not is_permanent)
        self._clear_staging_directory(keep_checkpoints=is_resumable)

    def _check_reserved_names(self) -> None:
        """Raise if the lock file, the staging directory or run.json is not cellkin's, or is an input."""
        staging_directory = self._staging_directory
        manifest_path = self.path / MANIFEST_NAME
        if manifest_path.is_symlink() or not manifest_path.is_file():
            check_unmodified(manifest_path, None)
        self._check_not_input(manifest_path)
        # Before its manifest is written, a staging directory has only hidden temporary files.
        is_foreign = not (staging_directory / MANIFEST_NAME).exists() and any(staging_directory.glob("[!.]*"))
        if is_foreign or staging_directory.is_symlink() or staging_directory.is_file():
            check_unmodified(staging_directory, None)
        if staging_directory.exists():
            resolved = staging_directory.resolve()
            for path in self._input_paths:
                if path.resolve().is_relative_to(resolved):
                    raise _build_input_error(path)

    def _prepare_staging_directory(self) -> None:
        committed_manifest = read_manifest(self.path)
        interrupted_manifest = read_manifest(self._staging_directory)
        for manifest, directory in (
            (committed_manifest, self.path),
            (interrupted_manifest, self._staging_directory),
        ):
            if manifest:
                for name, digests in get_output_hashes(
                    manifest, directory / MANIFEST_NAME, self.path
                ).items():
                    self._previous_hashes.setdefault(name, set()).update(digests)
        self._previous_kind = get_result_kind(committed_manifest)
        previous_manifest = interrupted_manifest or committed_manifest
        if previous_manifest and not self._overwrite and not self._is_same_run(previous_manifest):
            raise OutputDirectoryError(
                f"{self.path} holds another run's results; choose another output directory, "
                f"or pass {'--overwrite' if self.manifest['command'] else 'overwrite=True'}"
            )
        for name in self._previous_hashes:
            self._check_replaceable(name)
        can_resume = (
            interrupted_manifest is not None
            and self._is_same_run(interrupted_manifest)
            and interrupted_manifest["version"] == _core.__version__
        )
        self._clear_staging_directory(keep_checkpoints=can_resume)
        self._is_resumed = self.checkpoint_directory.exists()
        self._write_manifest(self._staging_directory, self._previous_hashes)
        self._staged_files_directory.mkdir()

    def _clear_staging_directory(self, *, keep_checkpoints: bool) -> None:
        shutil.rmtree(self._staged_files_directory, ignore_errors=True)
        if not keep_checkpoints:
            # The manifest is removed last, because it identifies the directory as ours.
            shutil.rmtree(self.checkpoint_directory, ignore_errors=True)
            shutil.rmtree(self._staging_directory, ignore_errors=True)

    def _check_not_input(self, path: Path) -> None:
        if not self._input_identities.isdisjoint(get_file_identities([path])):
            raise _build_input_error(path)

    def _check_replaceable(self, name: str) -> None:
        self._check_not_input(self.path / name)
        check_unmodified(self.path / name, self._previous_hashes.get(name))

    def _check_commit(self) -> None:
        """Repeat the checks, because files may have been created or edited during the run."""
        staged_names = {path.name for path in self._staged_files_directory.iterdir()}
        for name in sorted({*staged_names, *self._previous_hashes}):
            self._check_replaceable(name)
        if self.manifest["command"] is None:
            # `save` may update a result that was read earlier, but may not delete what was read.
            is_update = get_result_kind(self.manifest) == self._previous_kind
            updated_names = {MANIFEST_NAME, *staged_names} if is_update else set()
            for name in sorted({MANIFEST_NAME, *self._previous_hashes} - updated_names):
                if is_registered_input(self.path / name):
                    raise _build_input_error(self.path / name)

    def _commit_files(self) -> None:
        staged_paths = sorted(self._staged_files_directory.iterdir())
        for path in staged_paths:
            with path.open("rb+") as stream:
                os.fsync(stream.fileno())
        hashes = {path.name: {hash_file(path)} for path in staged_paths}
        # After a crash during the commit, the staging manifest identifies every file as ours.
        combined = {
            name: digests | hashes.get(name, set()) for name, digests in self._previous_hashes.items()
        }
        self._write_manifest(self._staging_directory, hashes | combined)
        # run.json is removed first and written last, so a directory that has one is complete.
        for name in (MANIFEST_NAME, *self._previous_hashes):
            (self.path / name).unlink(missing_ok=True)
        for path in staged_paths:
            path.replace(self.path / path.name)
        self._write_manifest(self.path, hashes)

    def _write_manifest(self, directory: Path, hashes: OutputHashes) -> None:
        content = encode_manifest(self.manifest, hashes)
        write_atomically(directory / MANIFEST_NAME, content, temporary_directory=self._staging_directory)

    def _is_same_run(self, other_manifest: Mapping[str, Any]) -> bool:
        return bool(self.manifest["command"]) and all(
            other_manifest.get(key) == self.manifest[key] for key in _IDENTITY_KEYS
        )


def add_run_file(directory: PathLike, name: str, content: str | bytes) -> Path:
    """Add a derived file to a finished run, or replace an unmodified one, and return its path."""
    path = as_path(directory) / name
    manifest_path = path.with_name(MANIFEST_NAME)
    data = content.encode() if isinstance(content, str) else content
    with ExitStack() as cleanup:
        _acquire_lock(path.parent, cleanup)
        if (manifest := read_manifest(path.parent)) is None:
            raise InputError(f"{path.parent} has no {MANIFEST_NAME}; pass the directory of a finished run")
        hashes = get_output_hashes(manifest, manifest_path, path.parent)
        check_unmodified(path, hashes.get(name))
        write_atomically(path, data)
        write_atomically(manifest_path, encode_manifest(manifest, hashes | {name: {hash_file(path)}}))
    return path


def _acquire_lock(directory: Path, cleanup: ExitStack) -> None:
    lock_path = directory / _LOCK_FILE_NAME
    if lock_path.is_symlink() or lock_path.is_dir():
        check_unmodified(lock_path, None)
    lock = FileLock(lock_path, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise OutputDirectoryError(
            f"{directory} is in use by another run; wait for it, or choose another output directory"
        ) from None
    cleanup.callback(lock_path.unlink, missing_ok=True)
    cleanup.callback(lock.release)


def _build_input_error(path: Path) -> OutputDirectoryError:
    return OutputDirectoryError(f"{path} is an input, and would be replaced; choose another output directory")


def _remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()
