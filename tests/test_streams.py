"""Streamed = merged = one fit."""

import functools

import jax
import numpy as np
import pytest
from jax import lax

import jaxrfde as rf

pytestmark = pytest.mark.unoptimised
KEY = jax.random.key(0)
CHUNKS = np.random.default_rng(0).beta(2, 5, (6, 400, 2)).astype(np.float32)
X = CHUNKS.reshape(-1, 2)
fit = functools.partial(rf.fit_forest, KEY, n_trees=3, depth=6, smoothing=0.0, bounds=(0, 1))


def assert_same(forest, expected):
    np.testing.assert_array_equal(rf.log_prob(forest, X), rf.log_prob(expected, X))


@pytest.mark.parametrize(
    "settings",
    [{}, pytest.param({"depth": 40, "smoothing": 0.5, "capacity": 2400}, marks=pytest.mark.slow)],
    ids=["dense", "sparse"],
)
def test_a_scan_and_a_merge_equal_one_fit(settings):
    first = fit(CHUNKS[0], **settings)
    rest = lax.scan(lambda f, x: (rf.update(f, x), None), first, CHUNKS[1:])[0]
    assert_same(rest, fit(X, **settings))
    assert_same(rf.merge(first, fit(X[400:], **settings)), rest)


@pytest.mark.slow
def test_a_growing_forest_turns_dense_and_compiles_only_when_it_doubles(compilations):
    forest, compiled, mirrored = fit(CHUNKS[0], depth=13), [], 1 - CHUNKS
    for chunk in [*CHUNKS[1:], *mirrored, *mirrored]:
        with compilations() as seen:
            forest = rf.update(forest, chunk)
        compiled.append(bool(seen))
    assert not any(compiled[-5:])
    assert_same(forest, fit(np.r_[X, 1 - X, 1 - X], depth=13))
    twice = fit(X, depth=13, weights=np.full(len(X), 2), capacity=4096)
    assert_same(rf.merge(fit(X, depth=13), fit(X, depth=13, capacity=4096)), twice)


@pytest.mark.slow
def test_shards_of_an_unbounded_forest_share_its_map():
    template = rf.fit_forest(KEY, np.round(CHUNKS[0], 2), n_trees=3, depth=6, smoothing=1.0)
    half = np.arange(len(X)) % 2
    shard = lambda weights: rf.update(template, X, weights=weights, reset=True)
    assert_same(rf.merge(shard(half), shard(1 - half)), shard(half * 0 + 1))
    assert_same(rf.merge(shard(half), shard(half * 0)), shard(half))
    assert not np.allclose(rf.log_prob(shard(half), X), rf.log_prob(shard(1 - half), X))


@pytest.mark.parametrize(
    ("other", "name"),
    [
        (lambda: fit.func(jax.random.key(1), CHUNKS[0], **fit.keywords), "their partitions"),
        (lambda: fit(CHUNKS[0], bounds=(0, 2)), "their map to the cube"),
        (lambda: fit(CHUNKS[0], smoothing=1.0), "smoothing"),
        (lambda: rf.truncate(fit(CHUNKS[0]), n_trees=2), "n_trees: 3 and 2"),
        (lambda: rf.truncate(fit(CHUNKS[0]), depth=2), "depth or max_depth: 6 and 2"),
    ],
)
def test_a_merge_names_the_difference(other, name):
    with pytest.raises(ValueError, match=f"differ in {name}"):
        rf.merge(fit(CHUNKS[0]), other())


def test_under_a_trace_a_bad_merge_or_update_gives_nan():
    forest = fit(CHUNKS[0])
    assert np.isnan(rf.log_prob(jax.jit(rf.merge)(forest, fit(CHUNKS[0], bounds=(0, 2))), X)).all()
    assert np.isnan(rf.log_prob(jax.jit(rf.update)(forest, CHUNKS[1] + 1), X)).all()


@pytest.mark.slow
def test_what_cannot_be_counted_is_an_error():
    with pytest.raises(ValueError, match=r"row 0, column 0, which is outside bounds \[0, 1\]"):
        rf.update(fit(CHUNKS[0]), CHUNKS[1] + 1)
    with pytest.raises(ValueError, match="more occupied cells than capacity, 400"):
        rf.update(fit(CHUNKS[0], depth=20, capacity=400), CHUNKS[1])
    heavy = fit(CHUNKS[0], weights=np.full(400, 2**22))
    with pytest.raises(ValueError, match="counts would pass 2147483647"):
        rf.merge(heavy, heavy)
    with pytest.raises(ValueError, match="can't register the new weights"):
        rf.update(heavy, CHUNKS[1], weights=np.full(400, 1e-3))
