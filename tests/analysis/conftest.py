import numpy as np
import pytest

from tests.reference.tumors import simulate_tumor


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def tumor():
    return simulate_tumor(np.random.default_rng(1), 150)


@pytest.fixture(scope="session")
def driven_tumor():
    return simulate_tumor(np.random.default_rng(2), 1000, driver_fitness=2)
