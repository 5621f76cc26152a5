"""Support for pickles that refer to classes by import paths that no longer exist.

`pickle` imports a module by name and looks the class up in it, with no hook for renamed classes. An import
hook therefore resolves the old paths. This module is imported at start-up, so it imports nothing heavy.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

# Defined here, because importing `typing` would slow down `import cellkin`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

# Old module, old name, and the current "module:name". Add a line when a picklable public class moves.
MOVED_NAMES = {
    "cellkin.io.events": {"Origin": "types:SimpleNamespace", "_events": f"{__name__}:_migrate_events"},
    "cellkin.reconstruction.comparison": {"Comparison": "cellkin.comparison.result:Comparison"},
    "cellkin.reconstruction.method": {"Settings": "cellkin.reconstruction.method:ReconstructionSettings"},
    "cellkin.reconstruction.posterior.inference": {
        "WeightedTrees": "cellkin.tree:WeightedTrees",
        "_restore_samples": "cellkin.tree.samples:_restore_samples",
    },
    "cellkin.reconstruction.posterior.model": {
        "Model": "cellkin:Model",
        "Site": "cellkin.site_models.site:Site",
    },
    "cellkin.recording.base": {"Layout": "cellkin.recording.layout:RecordingLayout"},
    "cellkin.simulate.design": {"Design": "cellkin.recorder_design.design:Design"},
}


def install_import_hook() -> None:
    """Make the paths in `MOVED_NAMES` resolve."""
    sys.meta_path.insert(0, _MovedNameFinder())


def migrate_trees_state(state: dict[str, Any], colonies: Sequence[str]) -> dict[str, Any]:
    """Convert the pickled state of a `Trees` whose colonies are `colonies` to the current attributes."""
    if "origin" not in state:
        return state
    # In 0.1.0, `origin` was a `Reconstruction`, the path of a run directory, or None.
    source = state["origin"]
    if hasattr(source, "__fspath__"):
        source = _import_name("cellkin.io.stored_source:StoredTreeSource")(source, tuple(colonies))
    return {"_source": source}


def _migrate_events(intensities: Any, origin: Any) -> Any:
    """Rebuild an array from `read_events` in 0.1.0, whose `origin` has become `AcquisitionMetadata`."""
    events_module = import_module("cellkin.cytometry.events")
    metadata = origin and events_module.AcquisitionMetadata(
        file=origin.file, voltage=origin.voltage, saturated_fraction=origin.saturated, is_linear=origin.linear
    )
    return events_module.attach_metadata(intensities, metadata)


class _MovedNameFinder:
    """Finds the modules in `MOVED_NAMES`, whether or not they still exist."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name not in MOVED_NAMES:
            return None
        spec = PathFinder.find_spec(name, path) or ModuleSpec(name, None)
        spec.loader = _MovedNameLoader(spec.loader)  # type: ignore[assignment]
        return spec


class _MovedNameLoader:
    """Executes a module with `loader`, if it has one, and gives it a `__getattr__` for its moved names."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = lambda name: _resolve_moved_name(module.__name__, name)
        if self._loader is not None:
            self._loader.exec_module(module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)


def _resolve_moved_name(module_name: str, name: str) -> Any:
    if name not in MOVED_NAMES[module_name]:
        raise AttributeError(f"module {module_name!r} has no attribute {name!r}")
    return _import_name(MOVED_NAMES[module_name][name])


def _import_name(path: str) -> Any:
    module_name, name = path.split(":")
    return getattr(import_module(module_name), name)
