"""The link from a tree file back to the stored run that wrote it."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from cellkin import _core
from cellkin.errors import InputError
from cellkin.io.manifest import read_manifest
from cellkin.io.results import load
from cellkin.tree import LengthUnit, Trees, TreeSamples, TreeSource
from cellkin.tree.traits import DiscreteTrait, TraitDraws, TraitSamplerSettings


class TreeProvenance(NamedTuple):
    """What the run.json beside a tree file records about that file."""

    path: Path
    unit: LengthUnit
    is_reconstruction: bool


def find_stored_trees(directory: Path) -> TreeProvenance | None:
    """Return the provenance of the `trees` of the result in `directory`, if it has any."""
    # An absent, foreign or corrupt run.json does not prevent reading a file as plain Newick.
    with suppress(InputError, KeyError, TypeError):
        result_descriptor = (read_manifest(directory) or {})["result"]
        trees_descriptor = result_descriptor["fields"]["trees"]
        path = directory / Path(trees_descriptor["trees"]).name
        return TreeProvenance(path, trees_descriptor["unit"], result_descriptor["record"] == "reconstruction")
    return None


@dataclass(frozen=True)
class StoredTreeSource:
    """The `TreeSource` of the reconstruction in `directory`, restricted to `colonies` and loaded lazily."""

    directory: Path
    colonies: tuple[str, ...]

    @cached_property
    def _reconstruction(self) -> TreeSource:
        result = load(self.directory)
        if not isinstance(result, TreeSource):
            raise InputError(
                f"{self.directory} now holds a {type(result).__name__}, not a Reconstruction; "
                "read the trees again"
            )
        return result.select(colony for colony in self.colonies if colony in result.trees)

    @property
    def trees(self) -> Trees:
        return self._reconstruction.trees

    @property
    def method(self) -> str:
        return self._reconstruction.method

    def select(self, colonies: Iterable[str]) -> TreeSource:
        return StoredTreeSource(self.directory, tuple(colonies))

    def sample_trees(
        self, colonies: Iterable[str], draw_count: int, *, threads: int | None = None
    ) -> TreeSamples:
        return self._reconstruction.sample_trees(colonies, draw_count, threads=threads)

    def sample_with_trait(
        self, colonies: Iterable[str], trait: DiscreteTrait, settings: TraitSamplerSettings, job: _core.Job
    ) -> TraitDraws:
        return self._reconstruction.sample_with_trait(colonies, trait, settings, job)

    def is_enumerable(self, colonies: Iterable[str]) -> bool:
        return self._reconstruction.is_enumerable(colonies)

    def estimate_division_count(self) -> float:
        return self._reconstruction.estimate_division_count()

    def __reduce__(self) -> tuple[Any, ...]:
        # The pickle omits the loaded reconstruction.
        return StoredTreeSource, (self.directory, self.colonies)
