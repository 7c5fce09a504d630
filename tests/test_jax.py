"""The library inside its users' own JAX code, and on the cores that they allow it."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import joblib
import numpy as np
import pytest

import jaxrfde as rf
from experiments.timings import curved_table
from jaxrfde._core import threads
from tests.marks import each

KEY, X = jax.random.key(0), curved_table(300, 2)
SAVED = Path(__file__).parent / "saved" / "format4"
MODELS = ["fit", "dense", "sparse", "destructors"]


def has_callback(f, *arguments):
    return "callback" in str(jax.make_jaxpr(f)(*arguments))


@pytest.mark.parametrize("as_rows", [np.asarray, jax.numpy.asarray], ids=["numpy", "jax"])
def test_a_grid_on_concrete_rows_has_no_callback(as_rows):
    x, kinds = as_rows(X), ["number"] * 2
    fit = lambda key, rate, x=x: rf.fit(key, x, kinds=kinds, learning_rate=rate, effort=0.01)
    assert not has_callback(jax.vmap(fit), jax.random.split(KEY), np.ones(2))


@pytest.mark.slow
def test_traced_rows_are_surveyed_in_a_callback():
    assert has_callback(lambda x: rf.fit(KEY, x, effort=0.01), X)


@pytest.mark.slow
def test_a_vmap_over_keys_gives_each_keys_own_fit():
    fit = lambda key: rf.fit(key, X, smooth=True, effort=0.01)
    keys = jax.random.split(KEY)
    models = jax.vmap(fit)(keys)
    found = [rf.log_prob(jax.tree.map(lambda a, i=i: a[i], models), X) for i in range(2)]
    alone = [rf.log_prob(fit(key), X) for key in keys]
    assert abs(np.subtract(found, alone)).mean() < abs(np.subtract(*alone)).mean() / 5


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_a_callback_with_large_arguments_returns_on_one_core():
    script = """if True:
        import os
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        import jax, numpy as np, jaxrfde as rf
        jax.config.update("jax_disable_most_optimizations", True)
        given = np.random.default_rng(0).normal(size=(1000, 26)).astype(np.float32)
        fit = lambda x, given: rf.fit(jax.random.key(0), x, given=given, effort=0.01)
        model = jax.jit(fit)(3 * given[:, 0] + given[:, 1] ** 3 / 10, given)
        print(np.corrcoef(rf.mean(model, given=given), given[:, 0])[0, 1])
    """
    command, root = [sys.executable, "-c", script], Path(__file__).parents[1]
    assert float(subprocess.check_output(command, cwd=root, timeout=600)) > 0.95


@each(MODELS, slow=set(MODELS) - {"dense"})
def test_log_prob_exports_for_any_number_of_rows(name):
    model = rf.load(SAVED / f"{name}.npz")
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 2"), np.float32)
    exported = jax.export.export(jax.jit(lambda x: rf.log_prob(model, x)))(rows)
    np.testing.assert_allclose(exported.call(X), rf.log_prob(model, X), atol=1e-4)


@pytest.mark.slow
def test_a_conditional_model_exports_too():
    model = rf.fit(KEY, X[:, 1], given=X[:, :1], effort=0.01)
    score = lambda x: rf.log_prob(model, x[:, 1], given=x[:, :1])
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 2"), np.float32)
    exported = jax.export.export(jax.jit(score))(rows)
    np.testing.assert_allclose(exported.call(X[:1]), score(X)[:1], atol=1e-4)


@each(["fit", "dense"], slow={"fit"})
def test_log_prob_runs_with_jit_disabled(name):
    model = rf.load(SAVED / f"{name}.npz")
    with jax.disable_jit():
        scores = rf.log_prob(model, X[:2])
    np.testing.assert_allclose(scores, rf.log_prob(model, X[:2]), atol=1e-4)


@pytest.mark.parametrize(
    ("files", "variable", "expected"),
    [
        ({}, "", 64),
        ({"cpu.max": "max 100000\n"}, "", 64),
        ({"cpu.max": "200000 100000\n"}, "", 2),
        ({"cpu.max": "50000 100000\n"}, "8", 1),
        ({"cpu/cpu.cfs_quota_us": "250000\n", "cpu/cpu.cfs_period_us": "100000\n"}, "", 3),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, "4", 4),
        ({}, "many", 64),
        ({}, "0", 64),
    ],
)
def test_threads_keep_to_a_containers_limit(files, variable, expected, tmp_path, monkeypatch):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(threads, "_CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    assert threads.cores() == expected


@pytest.mark.slow
def test_joblibs_workers_share_the_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    found = joblib.Parallel(n_jobs=2)(joblib.delayed(threads.cores)() for _ in range(2))
    assert found == [max(threads.cores() // 2, 1)] * 2
