"""Settings for the tests of model comparison."""

import pytest


@pytest.fixture(autouse=True)
def one_process(monkeypatch):
    """Refits run in the test's own process, unless it asks for more."""
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
