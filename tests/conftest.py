import contextlib
import gc
import os
from pathlib import Path

import jax
import numpy as np
import pytest

# The tests are mostly compilation, which these flags halve. Your own XLA_FLAGS replace them.
_QUICK = "--xla_backend_optimization_level=1 --xla_disable_hlo_passes=cpu-parallel-task-assigner"
_QUICK += " --xla_cpu_use_fusion_emitters=false" * (jax.__version_info__ < (0, 11))
os.environ.setdefault("XLA_FLAGS", _QUICK)
# The workers fill the cores, and OpenMP's threads would spin as they waited for one another.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Tracing makes so many objects that collecting them at the usual rate is a real cost.
gc.set_threshold(200_000)
_MAPS = Path("/proc/self/maps")


def pytest_runtest_setup(item):
    """Tests that need peers run only when asked for by name, and then a missing peer fails."""
    if item.get_closest_marker("peers") and "peers" not in item.config.getoption("markexpr"):
        pytest.skip("needs the experiments extra, and -m peers")


@pytest.fixture(autouse=True, scope="session")
def _compile_once(tmp_path_factory, worker_id):
    """Modules and workers share their programs: for this run only, unless you name a folder."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder if worker_id == "master" else folder.parent
    folder = os.environ.get("JAX_COMPILATION_CACHE_DIR", str(folder / "programs"))
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@pytest.fixture(autouse=True)
def _optimise_unless_marked(request):
    is_marked = request.node.get_closest_marker("unoptimised") is not None
    jax.config.update("jax_disable_most_optimizations", is_marked)


@pytest.fixture
def rng():
    """A test's own generator, so that its data doesn't depend on which tests ran before it."""
    return np.random.default_rng(1)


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


@pytest.fixture(autouse=True)
def _free_compiled_programs():
    """Each program holds memory maps, and past 65,530 of them Linux ends the process.

    One module may add over half as many, so they are counted after every test.
    """
    yield
    if _MAPS.exists() and _MAPS.read_bytes().count(b"\n") > 40_000:
        jax.clear_caches()
        gc.collect()
