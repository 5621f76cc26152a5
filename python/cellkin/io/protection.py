"""The checks that precede the replacement of any file, and atomic writes."""

import hashlib
import json
import os
import secrets
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from cellkin._util.paths import PathLike, as_path
from cellkin.errors import InputError, OutputDirectoryError
from cellkin.io.manifest import MANIFEST_NAME, hash_file, read_manifest

# The device, inode and modification time of a file, which all its links and spellings share.
type FileIdentity = tuple[int, int, int]

_CHECKSUM_KEY = "checksum"

# The files that the readers of this process have read. `save` has no other way to know its inputs.
_read_files: set[FileIdentity] = set()


def get_file_identities(paths: Iterable[Path]) -> set[FileIdentity]:
    """Identify the existing files among `paths`. A directory stands for its run.json."""
    identities = set()
    for path in paths:
        with suppress(OSError):
            status = (path / MANIFEST_NAME if path.is_dir() else path).stat()
            identities.add((status.st_dev, status.st_ino, status.st_mtime_ns))
    return identities


def register_inputs(paths: Iterable[Path]) -> None:
    """Record that this process has read `paths`, so that a later `save` does not delete them."""
    _read_files.update(get_file_identities(paths))


def is_registered_input(path: Path) -> bool:
    return not _read_files.isdisjoint(get_file_identities([path]))


def check_unmodified(path: Path, digests: Collection[str] | None) -> None:
    """Raise unless `path` is absent, or is a regular file with one of the `digests` that cellkin stored."""
    if not path.exists(follow_symlinks=False):
        return
    if digests is None or path.is_symlink() or not path.is_file():
        problem = "exists and was not written by cellkin"
    elif hash_file(path) not in digests:
        problem = "has been modified since cellkin wrote it"
    else:
        return
    raise OutputDirectoryError(
        f"{path} {problem}, so it is never replaced; move it, or choose another output directory"
    )


def write_atomically(path: Path, content: bytes, *, temporary_directory: Path | None = None) -> None:
    """Write a file so that a crash cannot leave it partially written."""
    path.parent.mkdir(exist_ok=True)
    temporary_path = (temporary_directory or path.parent) / f".cellkin-{secrets.token_hex(8)}.tmp"
    try:
        with temporary_path.open("xb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def add_checksum(document: Mapping[str, Any]) -> dict[str, Any]:
    """Add the key by which `save_json_file` recognizes an unmodified document of cellkin."""
    return {**document, _CHECKSUM_KEY: hashlib.sha256(json.dumps(document).encode()).hexdigest()}


def _has_valid_checksum(content: bytes) -> bool:
    try:
        document = json.loads(content)
        unsigned = {key: value for key, value in document.items() if key != _CHECKSUM_KEY}
    except AttributeError, RecursionError, ValueError:
        return False
    return bool(add_checksum(unsigned) == document)


def save_json_file(file: PathLike, text: str) -> None:
    """Write a document that has passed through `add_checksum`. Only such a document is ever replaced."""
    content = text.encode()
    path = as_path(file)
    try:
        if path.exists(follow_symlinks=False):
            existing = path.read_bytes() if path.is_file() else None
            if existing == content:
                return
            if existing is None or path.is_symlink() or not _has_valid_checksum(existing):
                raise OutputDirectoryError(
                    f"{path} exists and was modified or not written by cellkin, so it is never replaced; "
                    "move it, or choose another file name"
                )
            if _belongs_to_run(path):
                raise OutputDirectoryError(f"{path} belongs to the run in its directory; choose another path")
        write_atomically(path, content)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def _belongs_to_run(path: Path) -> bool:
    try:
        names = (read_manifest(path.parent) or {}).get("files", [])
    except InputError:
        return False
    # On a case-insensitive file system, the listed name may be another spelling.
    return get_file_identities([path]) <= get_file_identities(path.parent / name for name in names)
