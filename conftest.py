"""The environment of the docstring examples in python/cellkin."""

import numpy as np
import pandas as pd
import pytest

import cellkin as ck


@pytest.fixture(autouse=True)
def prepare_doctest(request):
    """Give each doctest the usual import aliases and an empty working directory."""
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("doctest_namespace").update(ck=ck, np=np, pd=pd)
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
