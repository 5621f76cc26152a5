"""Read access to an AnnData or TreeData, in memory or in a file, that loads only the requested elements."""

import importlib
import json
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cellkin._util.formatting import format_list
from cellkin._util.paths import as_path
from cellkin.errors import InputError, MissingDependencyError
from cellkin.io.protection import register_inputs

ANNDATA_SUFFIXES = (".h5ad", ".h5td", ".zarr")
# The value of `layer` that selects `adata.raw`, unless a layer has this name.
RAW_LAYER = "raw"

_ROW_BLOCK_SIZE = 4096
_LEGACY_TREE_ELEMENT = "raw.treedata"


@dataclass(frozen=True)
class Graph:
    """One entry of `obst`: the attributes of each node, and of each edge by parent and child."""

    nodes: Mapping[Any, Mapping[str, Any]]
    edges: Mapping[Any, Mapping[Any, Mapping[str, Any]]]


def is_anndata(source: object) -> bool:
    """Return whether `source` is an AnnData or TreeData, or the path of one."""
    if isinstance(source, str | PathLike):
        return as_path(source).suffix.lower() in ANNDATA_SUFFIXES
    # An instance cannot exist before its module is imported, and the import is slow.
    anndata = sys.modules.get("anndata")
    return anndata is not None and isinstance(source, anndata.AnnData)


def validate_anndata(name: str, value: Any) -> Any:
    """Require an AnnData or TreeData in memory."""
    if isinstance(value, str | PathLike) or not is_anndata(value):
        raise InputError(f"{name} must be an AnnData or TreeData object; got {type(value).__name__}")
    return value


def import_optional(module_name: str, purpose: str) -> Any:
    """Import a package of the `treedata` extra."""
    try:
        return importlib.import_module(module_name)
    except ImportError:
        raise MissingDependencyError(
            f"{purpose} requires the {module_name} package; run: pip install treedata"
        ) from None


@contextmanager
def open_anndata(source: object, parameter_name: str) -> Iterator[AnnDataSource]:
    """Open an object or a file. Messages call an object `parameter_name`."""
    if not is_anndata(source):
        raise InputError(
            f"{parameter_name} must be an AnnData, a TreeData, or the path of an .h5ad, .h5td or .zarr; "
            f"got {type(source).__name__}"
        )
    if not isinstance(source, str | PathLike):
        yield _MemorySource(parameter_name, source)
        return
    path = as_path(source)
    register_inputs([path])
    with _open_group(path) as group:
        if "obs" not in group:
            raise InputError(f"{path} has no element 'obs', so it is not an AnnData or TreeData file")
        yield _FileSource(str(path), group)


@contextmanager
def _open_group(path: Path) -> Iterator[Any]:
    if not path.exists():
        raise InputError(f"{path} does not exist; check the path")
    import_optional("anndata", f"reading {path}")
    h5py = import_optional("h5py", f"reading {path}")
    import zarr

    with _translate_read_errors(str(path)):
        group = zarr.open_group(path, mode="r") if path.is_dir() else h5py.File(path, "r")
    try:
        yield group
    finally:
        if isinstance(group, h5py.File):
            group.close()


@contextmanager
def _translate_read_errors(name: str) -> Iterator[None]:
    try:
        yield
    except InputError, MemoryError:
        raise
    # h5py, zarr, their codecs and anndata have no common base class for a corrupt file.
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{name} cannot be read as AnnData ({cause}); copy or write it again") from error


class AnnDataSource(ABC):
    """The elements of an AnnData that cellkin reads. `name` is its path or parameter name."""

    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    def read_element(self, *keys: str) -> Any:
        """Return an element such as ``("obsm", "characters")``, or None if it is absent."""

    @abstractmethod
    def list_keys(self, attribute: str) -> list[str]:
        """Return the keys of a mapping such as ``"obsm"``."""

    @abstractmethod
    def read_graphs(self) -> dict[str, Graph]:
        """Return the nonempty entries of `obst`."""

    @abstractmethod
    def _get_matrix(self, *keys: str) -> Any:
        """Return a matrix that supports slices of rows, without loading it, or None if it is absent."""

    @cached_property
    def obs(self) -> pd.DataFrame:
        obs: pd.DataFrame = self.read_element("obs")
        if not isinstance(obs, pd.DataFrame) or not len(obs):
            raise InputError(f"{self.name} has no cells in obs")
        return obs

    def read_var(self, layer: str | None) -> pd.DataFrame:
        """Return the gene table of `layer`, which is empty if there is no matrix."""
        keys = self._get_matrix_keys(layer)
        if self._get_matrix(*keys) is None:
            return pd.DataFrame()
        var: pd.DataFrame = self.read_element(*((RAW_LAYER, "var") if keys[0] == RAW_LAYER else ("var",)))
        return var

    def read_genes(self, layer: str | None, gene_indices: NDArray[np.intp]) -> Any:
        """Return columns of `layer`: a CSR or CSC array if it is sparse, and otherwise a NumPy array.

        All columns of a matrix in memory are returned without a copy, so do not modify the result.
        """
        from scipy import sparse

        matrix = self._get_matrix(*self._get_matrix_keys(layer))
        if np.array_equal(gene_indices, np.arange(matrix.shape[1])):
            if isinstance(matrix, np.ndarray):
                return np.asarray(matrix)
            if sparse.issparse(matrix):
                return sparse.csc_array(matrix) if matrix.format == "csc" else sparse.csr_array(matrix)
        with _translate_read_errors(self.name):
            if getattr(matrix, "format", None) == "csc":
                return sparse.csc_array(matrix[:, gene_indices])
            blocks = []
            for start in range(0, matrix.shape[0], _ROW_BLOCK_SIZE):
                block = matrix[start : start + _ROW_BLOCK_SIZE]
                block = block.compute() if hasattr(block, "compute") else block
                blocks.append(block[:, gene_indices])
        if sparse.issparse(blocks[0]):
            return sparse.csr_array(sparse.vstack(blocks, format="csr"))
        return np.concatenate([np.asarray(block) for block in blocks])

    def _get_matrix_keys(self, layer: str | None) -> tuple[str, ...]:
        layers = self.list_keys("layers")
        if layer in layers:
            return "layers", layer
        if layer in (None, "X"):
            return ("X",)
        has_raw = self._get_matrix(RAW_LAYER, "X") is not None
        if layer == RAW_LAYER and has_raw:
            return RAW_LAYER, "X"
        choices = ["X", *layers, *([RAW_LAYER] if has_raw else [])]
        raise InputError(f"{self.name} has no layer {layer!r}; choose one of {format_list(choices, 20)}")


class _MemorySource(AnnDataSource):
    def __init__(self, name: str, adata: Any) -> None:
        super().__init__(name)
        self._adata = adata

    def read_element(self, *keys: str) -> Any:
        element = self._adata
        for key in keys:
            element = element.get(key) if isinstance(element, Mapping) else getattr(element, key, None)
        return element

    def list_keys(self, attribute: str) -> list[str]:
        # `layers` lists X under the key None.
        return [key for key in self.read_element(attribute) or () if key is not None]

    def read_graphs(self) -> dict[str, Graph]:
        graphs = {
            str(key): Graph(dict(graph.nodes(data=True)), dict(graph.adjacency()))
            for key, graph in getattr(self._adata, "obst", {}).items()
        }
        return {key: graph for key, graph in graphs.items() if graph.nodes}

    def _get_matrix(self, *keys: str) -> Any:
        return self.read_element(*keys)


class _FileSource(AnnDataSource):
    def __init__(self, name: str, group: Any) -> None:
        super().__init__(name)
        self._group = group

    def _find_node(self, *keys: str) -> Any:
        node = self._group
        with _translate_read_errors(self.name):
            for key in keys:
                if not hasattr(node, "keys") or key not in node:
                    return None
                node = node[key]
            return None if node.attrs.get("encoding-type") == "null" else node

    def read_element(self, *keys: str) -> Any:
        import anndata

        if (node := self._find_node(*keys)) is None:
            return None
        with _translate_read_errors(self.name):
            return anndata.io.read_elem(node)

    def list_keys(self, attribute: str) -> list[str]:
        node = self._find_node(attribute)
        with _translate_read_errors(self.name):
            return [] if node is None else sorted(node.keys())

    def read_graphs(self) -> dict[str, Graph]:
        node = self._find_node("obst")
        with _translate_read_errors(self.name):
            if hasattr(node, "keys"):
                import anndata

                treedata = import_optional("treedata", f"reading the trees of {self.name}")
                tdata = treedata.read_tree_elems(self._group, anndata.AnnData(obs=self.obs[[]]))
                return _MemorySource(self.name, tdata).read_graphs()
            # HDF5 stores JSON. TreeData's own reader takes time quadratic in the number of trees.
            if node is None:
                stored = json.loads(self.read_element(_LEGACY_TREE_ELEMENT) or "{}").get("obst", {})
            else:
                stored = json.loads(self.read_element("obst"))
            return {key: Graph(tree["nodes"], tree["edges"]) for key, tree in stored.items() if tree["nodes"]}

    def _get_matrix(self, *keys: str) -> Any:
        import anndata

        node = self._find_node(*keys)
        with _translate_read_errors(self.name):
            return anndata.io.sparse_dataset(node) if hasattr(node, "keys") else node
