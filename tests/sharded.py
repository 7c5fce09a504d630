"""Checks that need several devices, which JAX fixes at start-up. test_devices.py runs them."""

import functools
import re
import sys

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import jaxrfde as rf

X = np.random.default_rng(0).beta(2, 5, (40_000, 3)).astype(np.float32)
WEIGHTS = np.arange(len(X), dtype=np.int32) % 3
dense = functools.partial(rf.fit_forest, n_trees=3, depth=6, smoothing=0.0, bounds=(0, 1))
tuned = functools.partial(rf.fit_forest, n_trees=3, max_depth=20)
boosted = functools.partial(rf.fit_destructor, n_layers=3, bounds=(0, 1), resolution=0)


def spreader(kind):
    sharding = NamedSharding(jax.make_mesh((4,), ("rows",), (kind,)), PartitionSpec("rows"))
    return lambda a: jax.make_array_from_callback(a.shape, sharding, lambda index: a[index])


def assert_scores(model, spread, expected, atol=0.0):
    scores = rf.log_prob(model, spread(X))
    assert len(scores.addressable_shards[0].data) == len(X) // 4
    for shard in scores.addressable_shards:
        np.testing.assert_allclose(shard.data, np.asarray(expected)[shard.index], 0, atol)


def assert_forest_is_identical(fit, spread):
    one = fit(jax.random.key(0), X, weights=WEIGHTS)
    many = fit(jax.random.key(0), spread(X), weights=spread(WEIGHTS))
    jax.tree.map(np.testing.assert_array_equal, many, one)
    assert_scores(many, spread, rf.log_prob(one, X))


def largest_exchange(fit, x):
    """The most numbers in any one message between devices, to fit and score inside `jit`."""
    program = jax.jit(lambda x: rf.log_prob(fit(jax.random.key(0), x), x)).lower(x).compile()
    messages = re.findall(r"= (.*) (?:all-[a-z-]+|collective-[a-z-]+)\(", program.as_text())
    shapes = re.findall(r"\[([\d,]+)\]", " ".join(messages))
    return max(np.prod([int(size) for size in shape.split(",")]) for shape in shapes)


def four_devices():
    jax.config.update("jax_num_cpu_devices", 4)
    key, explicit, auto = jax.random.key(0), spreader(AxisType.Explicit), spreader(AxisType.Auto)
    for spread in (explicit, auto):
        assert_forest_is_identical(dense, spread)
        assert largest_exchange(dense, spread(X)) == 3 * 2**6
        assert largest_exchange(boosted, spread(X)) == 3 * 32 * 16
    assert_forest_is_identical(tuned, explicit)
    assert_scores(boosted(key, explicit(X)), auto, rf.log_prob(boosted(key, X), X), 1e-5)
    twice = rf.update(dense(key, X), explicit(X))
    assert_scores(twice, explicit, rf.log_prob(dense(key, X), X))

    with jax.set_mesh(explicit(X).sharding.mesh):
        for kinds, parts in ((None, 8), (["number"] * 3, 6)):
            calls = []
            report = lambda *call, calls=calls: calls.append(call)
            fit = functools.partial(rf.fit, kinds=kinds, effort=0.01, progress=report)
            model = jax.block_until_ready(jax.jit(fit)(key, explicit(X[:4000])))
            jax.effects_barrier()
            assert calls == [(done, parts) for done in range(parts + 1)]
            entropy = 3 * -0.4845  # of Beta(2, 5)
            assert rf.log_prob(model, explicit(X)).mean() == pytest.approx(-entropy, abs=0.05)
        drawn = rf.conditional_sample(key, twice, explicit(X[:400]), [True, True, False])
        np.testing.assert_array_equal(np.asarray(drawn)[:, :2], X[:400, :2])
        assert rf.sample(key, twice, 5).shape == (5, 3)


def two_processes(address, rank):
    jax.config.update("jax_num_cpu_devices", 2)
    jax.distributed.initialize(address, 2, int(rank), coordinator_bind_address=address)
    key, spread = jax.random.key(0), spreader(AxisType.Explicit)
    assert_forest_is_identical(dense, spread)
    assert_scores(boosted(key, spread(X)), spread, rf.log_prob(boosted(key, X), X), 1e-5)
    bad = X.copy()
    bad[30_000, 2] = np.nan
    with pytest.raises(ValueError, match="nan at row 30000, column 2"):
        dense(key, spread(bad))
    with pytest.raises(ValueError, match="weights must be finite, not negative"):
        dense(key, spread(X), weights=spread(-WEIGHTS))


if __name__ == "__main__":
    {"four_devices": four_devices, "two_processes": two_processes}[sys.argv[1]](*sys.argv[2:])
