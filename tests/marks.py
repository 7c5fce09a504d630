import pytest


def each(names, *, slow):
    """Runs a test for each name, leaving those in `slow` to `pytest -m slow`."""
    cases = [pytest.param(name, marks=[pytest.mark.slow] * (name in slow)) for name in names]
    return pytest.mark.parametrize("name", cases)
