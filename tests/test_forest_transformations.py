import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrfde as rf
from tests.brute_force import clumps, forest_log_density

pytestmark = pytest.mark.unoptimised
KEY = jax.random.key(0)
X = clumps(150, 2)


def fit(key=KEY, x=X, **settings):
    return rf.fit_forest(key, x, **{"n_trees": 4, "bounds": (0, 1), "smoothing": 0.0} | settings)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("max_depth", [8, pytest.param(20, marks=pytest.mark.slow)])
def test_vmap_over_depth_and_smoothing(max_depth):
    def score(depth, smoothing):
        return rf.log_prob(fit(depth=depth, smoothing=smoothing, max_depth=max_depth), X)

    depths, smoothings = np.array([3, max_depth, max_depth]), np.array([0.0, 0.0, 2.0])
    partitions = fit(depth=1).partitions
    for row, p, s in zip(jax.vmap(score)(depths, smoothings), depths, smoothings, strict=True):
        assert_close(row, forest_log_density(partitions, X, X, p, s))


@pytest.mark.parametrize(("big_depth", "depth"), [(8, 3), (20, 3), (40, 20)])
@pytest.mark.slow
def test_truncate_equals_a_direct_fit(big_depth, depth):
    big, direct = fit(depth=big_depth), fit(depth=depth, n_trees=2)
    small = rf.truncate(big, depth=depth, n_trees=2)
    assert jax.tree.map(jnp.shape, jax.tree.leaves(small)) == jax.tree.map(
        jnp.shape, jax.tree.leaves(direct)
    )
    assert_close(rf.log_prob(small, X), rf.log_prob(direct, X))
    traced = jax.jit(lambda p, t: rf.truncate(big, depth=p, n_trees=t))(depth, 2)
    assert_close(rf.log_prob(traced, X), rf.log_prob(direct, X))


def test_traced_bounds_give_the_papers_estimator():
    traced = jax.jit(lambda lo, hi: fit(depth=8, bounds=(lo, hi)))(0.0, 1.0)
    assert_close(rf.log_prob(traced, X), forest_log_density(traced.partitions, X, X, 8))


@pytest.mark.slow
def test_new_values_compile_nothing(compilations):
    def use(key, x, depth, smoothing):
        forest = fit(key, x, depth=depth, smoothing=smoothing, max_depth=20)
        rf.log_prob(forest, x), rf.loo_log_prob(forest, x), rf.sample(key, forest, 3)

    other_key = jax.random.key(1)
    with compilations() as first:
        use(KEY, X[:99], 20, 0.0)
    with compilations() as second:
        use(other_key, X[1:100], 9, 0.5)
    assert first
    assert not second


@pytest.mark.parametrize(
    "settings",
    [{"depth": 8}, pytest.param({"bounds": None, "smoothing": None}, marks=pytest.mark.slow)],
)
def test_lowers_for_accelerators(settings):
    def everything(key, x):
        forest = fit(key, x, **settings)
        return rf.log_prob(forest, x), rf.sample(key, forest, 5)

    exported = jax.export.export(jax.jit(everything), platforms=["cuda", "tpu"])(KEY, X)
    assert "callback" not in exported.mlir_module()


@pytest.mark.slow
def test_the_accelerators_blocks_of_trees_give_the_same_density(monkeypatch):
    traced = []

    def as_on_an_accelerator(cpu, default):
        traced.append(default)
        return default()

    monkeypatch.setattr(jax.lax, "platform_dependent", as_on_an_accelerator)
    for depth in (8, 20):
        # No other test has these numbers of trees, so each step is traced afresh.
        forest = fit(depth=depth, smoothing=0.5, n_trees=7)
        assert traced
        forest = rf.truncate(forest, n_trees=6)
        traced.clear()
        expected = forest_log_density(forest.partitions, X, X, depth, 0.5)
        assert_close(rf.log_prob(forest, X), expected)
        assert traced
        traced.clear()


def test_scratch_memory_stays_below_the_input():
    x = jax.ShapeDtypeStruct((10**7, 8), jnp.float32)
    job = jax.jit(lambda x: rf.log_prob(fit(x=x, depth=12, n_trees=1000), x))
    assert job.lower(x).compile().memory_analysis().temp_size_in_bytes < 3 * x.size * 4
