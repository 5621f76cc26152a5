"""The base class of results, a streaming writer for them, and `load`."""

from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import Any

from cellkin import _core
from cellkin._util.formatting import format_list
from cellkin._util.paths import PathLike, as_path
from cellkin.errors import InputError
from cellkin.io.manifest import FORMAT_VERSION, MANIFEST_NAME, read_manifest
from cellkin.io.protection import register_inputs
from cellkin.io.run_directory import RunDirectory
from cellkin.io.schema import UnknownSchemaError
from cellkin.io.storage import (
    Record,
    StoredChunk,
    build_record_descriptor,
    get_schema,
    restore_value,
    store_chunk,
    store_value,
)
from cellkin.tables.files import translate_read_errors

# The module to import for each kind of result. It registers that class and the records nested in it.
RESULT_MODULES = {
    "analysis.clades": "cellkin.analysis.clades",
    "analysis.coupling": "cellkin.analysis.coupling",
    "analysis.distances": "cellkin.analysis.distances",
    "analysis.expansions": "cellkin.analysis.expansions",
    "analysis.fitness": "cellkin.analysis.fitness",
    "analysis.growth": "cellkin.analysis.growth",
    "analysis.heritability": "cellkin.analysis.heritability",
    "analysis.neighbors": "cellkin.analysis.neighbors",
    "analysis.spatial": "cellkin.analysis.spatial",
    "analysis.ancestral_values": "cellkin.analysis.ancestral_values",
    "analysis.transitions": "cellkin.analysis.transitions",
    "clones": "cellkin.clones.assignment",
    "comparison": "cellkin.comparison.result",
    "design": "cellkin.recorder_design.design",
    "dilution": "cellkin.dilution.result",
    "reconstruction": "cellkin.reconstruction.result",
    "simulation": "cellkin.simulate.experiment",
    "simulation.levels": "cellkin.simulate.memoir",
    "switching": "cellkin.switching.result",
}


class Result(Record):
    """Base class of the frozen dataclasses that `save` writes to a directory and `load` reads."""

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Write the result to a directory that `cellkin.load` reads.

        Tables are written as CSV and trees as Newick. A failed call leaves no partial result.

        Parameters
        ----------
        folder
            The output directory. It is created if necessary.
        overwrite
            Whether to replace another result in that directory.

        Raises
        ------
        OutputDirectoryError
            If another run has locked the directory, or it holds a result and `overwrite` is false. Also,
            whatever `overwrite` is, if the call would replace a file that cellkin did not write or that
            has been modified, or would delete a file or a result that this process has read.

        Examples
        --------
        >>> ck.simulate.colonies(2).save("simulation")
        >>> pd.read_csv("simulation/colonies.csv")["cells"].tolist()
        [8, 8]
        """
        with RunDirectory(folder, overwrite=overwrite) as run:
            self.write_files(run)

    def write_files(self, run: RunDirectory) -> None:
        """Stage the files of this result in `run`, and make it the result that `load` returns."""
        run.manifest["result"] = store_value(self, "", run)


class ResultWriter:
    """Stores a result field by field, so that it never has to be in memory as a whole.

    Fields are addressed by their Python names in `result_class`, and may be written in any order. After
    `finish`, `load` reads the directory as if an instance had been saved.
    """

    def __init__(self, result_class: type[Result], run: RunDirectory) -> None:
        self._schema = get_schema(result_class)
        self._run = run
        self._descriptors: dict[str, Any] = {}

    def write_field(self, name: str, value: Any) -> None:
        """Store the complete `value` of a field, replacing any earlier value."""
        self._descriptors[name] = store_value(value, self._get_file_stem(name), self._run)

    def write_chunks(self, name: str, chunks: Iterable[StoredChunk]) -> None:
        """Store a field as the concatenation of `chunks`, replacing any earlier value."""
        self._descriptors.pop(name, None)
        for chunk in chunks:
            self.append_chunk(name, chunk)

    def append_chunk(self, name: str, chunk: StoredChunk) -> None:
        """Append rows, trees or colonies to a field. All chunks of a table must have the same columns."""
        is_first = name not in self._descriptors
        self._descriptors[name] = store_chunk(chunk, self._get_file_stem(name), self._run, is_first=is_first)

    def get_staging_path(self, name: str) -> Path:
        """Return the staged file of a table, trees or recording field that has been written."""
        descriptor = self._descriptors[name]
        return self._run.get_staging_path(
            descriptor.get("table")
            or descriptor.get("trees")
            or descriptor.get("arrow")
            or descriptor["recording"]
        )

    def finish(self) -> None:
        """Check that every field has been written, and record the result in the manifest of the run."""
        if missing_names := [name for name in self._schema.fields if name not in self._descriptors]:
            raise TypeError(f"fields {format_list(missing_names)} of {self._schema.kind!r} were not written")
        self._run.manifest["result"] = build_record_descriptor(self._schema, self._descriptors)

    def _get_file_stem(self, name: str) -> str:
        if name not in self._schema.fields:
            raise TypeError(f"{self._schema.record_class.__name__} has no field {name!r}")
        return self._schema.fields[name].file_stem


def load(folder: PathLike) -> Any:
    """Read the result that a command or a `save` method wrote, with this or any earlier release.

    Parameters
    ----------
    folder
        The directory that was given to ``--out`` or to `save`.

    Returns
    -------
    Result
        An object of the class that was stored, such as `Reconstruction` for ``cellkin reconstruct``.

    Raises
    ------
    InputError
        If the directory has no complete result, is corrupt, or requires a later release of cellkin.

    Examples
    --------
    >>> ck.simulate.colonies(2).save("simulation")
    >>> list(ck.load("simulation").trees)
    ['colony1', 'colony2']
    """
    directory = as_path(folder)
    manifest = read_manifest(directory)
    if manifest is None or "result" not in manifest:
        raise InputError(
            f"{directory} has no finished result (no {MANIFEST_NAME} that describes one); "
            "pass the directory that was given to --out or to save"
        )
    register_inputs([directory])
    try:
        if (format_version := manifest["format_version"]) > FORMAT_VERSION:
            raise UnknownSchemaError(
                f"format_version is {format_version}; the latest supported is {FORMAT_VERSION}"
            )
        if module_name := RESULT_MODULES.get(manifest["result"]["record"]):
            import_module(module_name)
        with translate_read_errors(directory / MANIFEST_NAME):
            return restore_value(manifest["result"], directory)
    except UnknownSchemaError as error:
        raise InputError(
            f"{directory} was written by cellkin {manifest.get('version')}, and {_core.__version__} cannot "
            f"read it ({error}); upgrade cellkin"
        ) from None
    except InputError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{directory} is corrupt or was edited ({cause}); run the command again") from None
