"""The method descriptors agree with the methods, the documentation and the command line."""

import subprocess
import sys

import pytest

import cellkin as ck
from cellkin.reconstruction.registry import METHOD_REGISTRY

COMMON_COLUMNS = {"colony", "cells", "method", "confidence", "confidence_kind", "generations"}
parametrize_methods = pytest.mark.parametrize("method", METHOD_REGISTRY.values(), ids=METHOD_REGISTRY)


@pytest.fixture(scope="module")
def recording():
    return ck.Characters([[1, 1, 0], [1, 2, 0], [2, 0, 1], [2, 0, 2]])


@parametrize_methods
def test_output_columns_match_result(recording, method):
    # Four generations are too many to enumerate, so the posterior reports its MCMC diagnostics.
    table = ck.reconstruct(recording, method=method.name, generations=4, bootstrap=0).colonies
    dtypes = {name: str(dtype) for name, dtype in table.dtypes.items() if name not in COMMON_COLUMNS}
    if "topology" in method.supported_options:
        given = ck.reconstruct(
            recording, topology={"colony": ck.Tree.from_newick("((0,1),(2,3),4);")}
        ).colonies
        dtypes["ignored_leaves"] = str(given["ignored_leaves"].dtype)
    assert dtypes == method.output_columns


@parametrize_methods
def test_capabilities_match_result(recording, method):
    result = ck.reconstruct(recording, method=method.name, generations=2, bootstrap=0)
    assert (result.settings.model is not None) == method.requires_model
    if method.has_ties:
        assert ck.tied_trees(result)["colony"]
    else:
        with pytest.raises(ck.InputError, match="method"):
            ck.tied_trees(result)


def test_help_and_docstring_list_every_method(run_cellkin):
    help_text = "".join(run_cellkin("reconstruct", "--help").stdout.split())
    for method in METHOD_REGISTRY.values():
        assert "".join(f"{method.name} ({method.description})".split()) in help_text
        assert f'"{method.name}"' in ck.reconstruct.__doc__


def test_importing_command_line_loads_no_numerical_library():
    script = "import sys, cellkin.cli; print(*sorted({'numpy', 'pandas', 'pyarrow'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""
