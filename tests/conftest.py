import contextlib
import os
from pathlib import Path

import jax
import pytest


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture
def data_file():
    """Finds a file under JAXRFDE_DATA, or skips the test."""

    def find(name):
        path = Path(os.environ.get("JAXRFDE_DATA", "")) / name
        if not path.is_file():
            pytest.skip(f"needs {name} under JAXRFDE_DATA")
        return path

    return find


@pytest.fixture
def compilations():
    """A context manager that lists the programs compiled inside it."""

    @contextlib.contextmanager
    def watch():
        seen = []

        def listen(event, duration, **details):
            if event.endswith("backend_compile_duration"):
                seen.append(details)

        jax.monitoring.register_event_duration_secs_listener(listen)
        try:
            yield seen
        finally:
            jax.monitoring.unregister_event_duration_listener(listen)

    return watch


@pytest.fixture(autouse=True, scope="module")
def _free_compiled_programs():
    """Each program holds memory maps, of which Linux allows a process only so many."""
    yield
    jax.clear_caches()
