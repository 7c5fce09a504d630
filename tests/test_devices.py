"""Sharded = one device, and every program lowers for accelerators."""

import functools
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxrfde as rf
from jaxrfde._chains import driver
from tests.sharded import taken_for_accelerator

KEY = jax.random.key(0)


def run_together(*commands):
    start = functools.partial(
        subprocess.Popen, cwd=Path(__file__).parents[1], stderr=subprocess.PIPE, text=True
    )
    processes = [start([sys.executable, "-m", "tests.sharded", *words]) for words in commands]
    try:
        for process in processes:
            errors = process.communicate(timeout=600)[1]
            assert process.returncode == 0, errors
    finally:
        for process in processes:
            process.kill()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["four_devices", "chains_on_four_devices", "frames_on_accelerators"]
)
def test_four_devices(name):
    run_together([name])


@pytest.mark.slow
def test_two_processes():
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    run_together(*(["two_processes", address, rank] for rank in "01"))


@pytest.mark.slow
def test_the_path_of_an_accelerator_gives_a_cpus_results(monkeypatch, compilations, x64):
    """It maps the conditionals and the members, and no program of it has a callback."""
    key, x, calls = jax.random.key(0), np.random.default_rng(0).normal(size=(300, 2)), []
    report, walks, walk = lambda *call: calls.append(call), set(), driver._walk_program

    def watched(chains, cells, route, walkers, *, size, tile):
        walks.add((len(walkers[0]), size, tile))
        return walk(chains, cells, route, walkers, size=size, tile=tile)

    def use(n):
        model = rf.fit(key, x, effort=0.01, progress=report)
        drawn = rf.conditional_sample(key, model, x[:n], [True, False], steps=4)
        return rf.log_prob(model, x[:n]), rf.sample(key, model, 200), drawn

    with jax.default_device(jax.devices("cpu")[0]):
        expected = jax.device_get(use(200))
    calls.clear()
    monkeypatch.setattr(driver, "_walk_program", watched)
    monkeypatch.setattr(jax.debug, "callback", None)  # which JAX would never cache
    with taken_for_accelerator():
        for actual, wanted in zip(use(200), expected, strict=True):
            np.testing.assert_allclose(actual, wanted, atol=1e-4)
        assert calls == [(done, 10) for done in range(11)]
        assert walks == {(2, 4096, None), (1, 4096, None)}  # both members, or each for its draws
        with compilations() as seen:
            use(200)
    assert not seen


FITS = {
    "dense forest": functools.partial(rf.fit_forest, depth=12, smoothing=0.0, bounds=(0, 1)),
    "default forest": rf.fit_forest,
    "boosted trees": rf.fit_destructor,
    "random trees": functools.partial(rf.fit_destructor, layer=rf.layers.random_tree()),
    "fit": rf.fit,
    "fit with kinds": functools.partial(rf.fit, kinds=[3, "integer", *["number"] * 6]),
    "detector": rf.fit_detector,
}


@pytest.mark.parametrize("name", FITS)
@pytest.mark.slow
def test_programs_lower_for_cuda_and_tpu(name):
    def use(model, x):
        if name == "detector":
            return rf.anomaly_pvalue(model, x)
        drawn = rf.conditional_sample(KEY, model, x, x > 0) if "fit" in name else None
        return rf.log_prob(model, x), rf.sample(KEY, model, 100), drawn

    def job(key, x):
        # Of traced rows, the survey is a callback, which only the device's own backend can lower.
        return use(FITS[name](key, table if name.startswith("fit") else x), x)

    table = np.random.default_rng(0).integers(3, size=(10_000, 8)).astype(np.float32)
    with taken_for_accelerator():
        text = jax.export.export(jax.jit(job), platforms=["cuda", "tpu"])(KEY, table).mlir_module()
    assert "lapack" not in text
    assert "callback" not in text
