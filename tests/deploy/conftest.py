import pytest


@pytest.fixture
def device():
    return "cpu"
