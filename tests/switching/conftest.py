import pytest

import cellkin as ck


@pytest.fixture(scope="session")
def trees():
    return ck.simulate.grow(ck.simulate.Synchronous(3), colonies=30, seed=1)


@pytest.fixture
def expression(trees):
    return ck.switching.simulate(trees, unit="generations", seed=1)
