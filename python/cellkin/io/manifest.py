"""run.json, and its record of the files that cellkin wrote and may therefore replace."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cellkin.errors import InputError
from cellkin.tables.files import translate_read_errors

MANIFEST_NAME = "run.json"
# The version of the directory layout and of the descriptors. Each record kind has its own schema version.
FORMAT_VERSION = 1
# A copy of a directory gives its files slightly different modification times, in any order.
_MODIFICATION_TOLERANCE_SECONDS = 1

# The digests that a file has if it is unmodified, by file name. There are two during a commit.
type OutputHashes = dict[str, set[str]]


def read_manifest(directory: Path) -> dict[str, Any] | None:
    """Return the content of run.json in `directory`, or None if there is no such file."""
    path = directory / MANIFEST_NAME
    if not path.is_file():
        return None
    try:
        manifest = json.loads(path.read_bytes())
    except ValueError, RecursionError:
        manifest = None
    if not isinstance(manifest, dict) or "format_version" not in manifest:
        raise InputError(f"{path} is corrupt or was not written by cellkin; use another directory")
    return manifest


def encode_manifest(manifest: Mapping[str, Any], output_hashes: OutputHashes) -> bytes:
    names = sorted(output_hashes)
    outputs = [{"file": name, "sha256": digest} for name in names for digest in sorted(output_hashes[name])]
    text = json.dumps({**manifest, "files": names, "outputs": outputs}, indent=2, ensure_ascii=False)
    return f"{text}\n".encode()


def get_output_hashes(manifest: Mapping[str, Any], manifest_path: Path, directory: Path) -> OutputHashes:
    """Return the digests of the files that `manifest` lists in `directory`."""
    try:
        hashes: OutputHashes = {name: set() for name in manifest["files"] if name == Path(name).name}
        for output in manifest.get("outputs", []):
            hashes.get(output["file"], set()).add(output["sha256"])
    except KeyError, TypeError:
        raise InputError(
            f"{manifest_path} is corrupt or was not written by cellkin; use another directory"
        ) from None
    if "outputs" not in manifest:
        # Version 0.1.0 stored no digests, but wrote run.json last, so a newer file has been edited.
        latest_time = manifest_path.stat().st_mtime + _MODIFICATION_TOLERANCE_SECONDS
        for name, digests in hashes.items():
            if (path := directory / name).is_file() and path.stat().st_mtime <= latest_time:
                digests.add(hash_file(path))
    return hashes


def get_result_kind(manifest: Mapping[str, Any] | None) -> str | None:
    result = (manifest or {}).get("result")
    return result.get("record") if isinstance(result, dict) else None


def hash_file(path: Path) -> str:
    """Return the SHA-256 digest of a file, in hexadecimal."""
    with translate_read_errors(path), path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def describe_input(path: Path) -> dict[str, str]:
    """Identify a file, a run directory or a Zarr store by name and digest."""
    if (path / MANIFEST_NAME).is_file():
        path /= MANIFEST_NAME
    if not path.is_dir():
        return {"file": path.name, "sha256": hash_file(path)}
    files = sorted(file for file in path.rglob("*") if file.is_file())
    listing = "".join(f"{hash_file(file)} {file.relative_to(path).as_posix()}\n" for file in files)
    return {"file": path.name, "sha256": hashlib.sha256(os.fsencode(listing)).hexdigest()}
