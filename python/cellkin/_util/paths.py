"""File path arguments."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from cellkin._util.names import get_natural_sort_key
from cellkin.errors import InputError

type PathLike = str | os.PathLike[str]

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
# Hidden files, and the lock files of Excel.
_VISIBLE_ENTRIES = "[!.~]*"
_MAX_DIRECTORY_DEPTH = 3


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected a file path; got {type(path).__name__}")
    return Path(path).expanduser()


def as_path_list(paths: PathLike | Iterable[PathLike]) -> list[Path]:
    items = paths if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]
    if not (path_list := list(map(as_path, items))):
        raise InputError("no file was given; check that the pattern matches at least one")
    return path_list


def expand_paths(paths: PathLike | Iterable[PathLike], suffixes: Collection[str] = ()) -> list[Path]:
    """Convert one path or many to a list, replacing each directory by its files with these format suffixes.

    A directory without such files stands for those of the nearest level of subdirectories that has some.
    """
    files = []
    for path in as_path_list(paths):
        matches: list[Path] = []
        if get_format_suffix(path) not in suffixes:
            for depth in range(1, _MAX_DIRECTORY_DEPTH + 1):
                matches = matches or [
                    file
                    for file in path.glob("/".join([_VISIBLE_ENTRIES] * depth))
                    if get_format_suffix(file) in suffixes and get_file_stem(file).lower() != "readme"
                ]
        files.extend(sorted(matches, key=lambda file: get_natural_sort_key(str(file))) or [path])
    return files


def find_skipped_files(paths: PathLike | Iterable[PathLike], files: Collection[Path]) -> list[Path]:
    """Find the entries of the directories in `paths` from which `expand_paths` selected none of `files`."""
    selected = set(files)
    directories = [path for path in as_path_list(paths) if path not in selected]
    selected.update(
        parent for directory in {file.parent for file in files} for parent in (directory, *directory.parents)
    )
    return sorted(
        file for directory in directories for file in directory.glob(_VISIBLE_ENTRIES) if file not in selected
    )


def get_compression(path: Path) -> str | None:
    """Return the name of the Arrow codec that the suffix of `path` stands for."""
    return _COMPRESSIONS.get(path.suffix.lower())


def get_format_suffix(path: Path) -> str:
    """Return the lowercase suffix that precedes any compression suffix. A bare ``.gz`` counts as ``.txt``."""
    return (Path(path.stem).suffix or ".txt").lower() if get_compression(path) else path.suffix.lower()


def get_file_stem(path: PathLike) -> str:
    """Return the file name without its format and compression suffixes."""
    file = Path(path)
    return Path(file.stem).stem if get_compression(file) else file.stem


def get_distinct_stems(files: Sequence[Path]) -> list[str]:
    """Name each file by its stem. Where stems repeat, use the directory name, or both."""
    stems = [get_file_stem(file) for file in files]
    stem_counts = Counter(stems)
    if len(stem_counts) == len(files):
        return stems
    parents = [file.absolute().parent for file in files]
    # Directories may have the same name too, as mouse1/A and mouse2/A do.
    for depth in range(1, max(len(parent.parts) for parent in parents) + 1):
        directories = ["/".join(parent.parts[-depth:]) for parent in parents]
        if len(set(zip(directories, stems, strict=True))) == len(set(zip(parents, stems, strict=True))):
            break
    directory_counts = Counter(directories)
    return [
        stem
        if stem_counts[stem] == 1
        else directory
        if directory_counts[directory] == 1
        else f"{directory}/{stem}"
        for stem, directory in zip(stems, directories, strict=True)
    ]
