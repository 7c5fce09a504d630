"""Checks that need several devices, which JAX fixes at start-up. test_devices.py runs them."""

import contextlib
import functools
import re
import sys
from unittest import mock

import jax
import numpy as np
import pandas as pd
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import jaxrfde as rf

X = np.random.default_rng(0).beta(2, 5, (40_000, 3)).astype(np.float32)
KINDS, _LABELS = [3, "number", "number"], np.arange(len(X)) * 3 // len(X)
SORTED = np.c_[_LABELS, X[:, 0], X[:, 1] / 4 + X[:, 0] * (_LABELS - 1)].astype(np.float32)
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


def assert_chains_match(spread):
    """Each device has rows that the others lack, and none has a whole chunk."""
    fit, calls = functools.partial(rf.fit, jax.random.key(0), kinds=KINDS, effort=0.01), []
    many = fit(spread(SORTED), progress=lambda *call: calls.append(call))
    assert calls == [(done, 12) for done in range(13)]
    scores = [rf.log_prob(jax.device_get(own), SORTED).mean() for own in (many, fit(SORTED))]
    assert abs(scores[0] - scores[1]) < 0.03
    bad = SORTED.copy()
    bad[30_000, 0] = 3
    with pytest.raises(ValueError, match=r"3\.0 at row 30000, column 0"):
        fit(spread(bad))


def largest_exchange(job, x):
    """The most numbers in any one message between devices."""
    program = jax.jit(job).lower(x).compile()
    messages = re.findall(r"= (.*) (?:all-[a-z-]+|collective-[a-z-]+)\(", program.as_text())
    shapes = re.findall(r"\[([\d,]+)\]", " ".join(messages))
    return max(np.prod([int(size) for size in shape.split(",")]) for shape in shapes)


def four_devices():
    jax.config.update("jax_num_cpu_devices", 4)
    key, explicit, auto = jax.random.key(0), spreader(AxisType.Explicit), spreader(AxisType.Auto)
    for spread in (explicit, auto):
        assert_forest_is_identical(dense, spread)
        for fit, size in ((dense, 3 * 2**6), (boosted, 3 * 32 * 16)):
            job = lambda x, fit=fit: rf.log_prob(fit(key, x), x)
            assert largest_exchange(job, spread(X)) == size
    assert_forest_is_identical(tuned, explicit)
    assert_scores(boosted(key, explicit(X)), auto, rf.log_prob(boosted(key, X), X), 1e-5)
    twice = rf.update(dense(key, X), explicit(X))
    assert_scores(twice, explicit, rf.log_prob(dense(key, X), X))

    with jax.set_mesh(explicit(X).sharding.mesh):
        drawn = rf.conditional_sample(key, twice, explicit(X[:400]), [True, True, False])
        np.testing.assert_array_equal(np.asarray(drawn)[:, :2], X[:400, :2])
        assert rf.sample(key, twice, 5).shape == (5, 3)


def chains_on_four_devices():
    jax.config.update("jax_num_cpu_devices", 4)
    key, explicit, auto = jax.random.key(0), spreader(AxisType.Explicit), spreader(AxisType.Auto)
    assert_chains_match(auto)
    job = lambda x: rf.fit(key, x[:, 0], given=x[:, 1:], kinds=KINDS, effort=0.01)
    huge = jax.ShapeDtypeStruct((2**24, 3), np.float32, sharding=auto(X).sharding)
    assert largest_exchange(job, huge) < 2**21  # the survey's bytes, and half of one shard's column
    with jax.set_mesh(explicit(X).sharding.mesh):
        calls = []
        fit = functools.partial(rf.fit, effort=0.01, progress=lambda *call: calls.append(call))
        model = jax.block_until_ready(jax.jit(fit)(key, explicit(X[:4000])))
        jax.effects_barrier()
        assert calls == [(done, 14) for done in range(15)]
        entropy = 3 * -0.4845  # of Beta(2, 5)
        assert rf.log_prob(model, explicit(X)).mean() == pytest.approx(-entropy, abs=0.05)


@contextlib.contextmanager
def taken_for_accelerator():
    """Every choice of path asks for the default backend. No trace of one path serves the other."""
    jax.clear_caches()
    try:
        with mock.patch.object(jax, "default_backend", lambda: "gpu"):
            yield
    finally:
        jax.clear_caches()


def frames_on_accelerators():
    """Four CPU devices, taken for accelerators."""
    jax.config.update("jax_num_cpu_devices", 4)
    from jaxrfde import tables
    from jaxrfde._chains import stages

    key, frame, used = jax.random.key(0), pd.DataFrame(X[:1001, :2]), set()
    frame[1] += frame[0] ** 2
    expected = tables.log_prob(tables.fit(key, frame, effort=0.01), frame).mean()
    note, train = lambda *pair: used.add(tuple(map(int, pair))), stages.train_conditional

    def watched(task, *arguments):
        jax.debug.callback(note, jax.lax.axis_index("rows"), task.seed)
        return train(task, *arguments)

    with taken_for_accelerator(), mock.patch.object(stages, "train_conditional", watched):
        model = tables.fit(key, frame, effort=0.01)
    jax.effects_barrier()
    assert [len(set(part)) for part in zip(*used, strict=True)] == [len(used)] * 2 == [4, 4]
    assert tables.log_prob(model, frame).mean() == pytest.approx(expected, abs=0.01)


def two_processes(address, rank):
    jax.config.update("jax_num_cpu_devices", 2)
    jax.distributed.initialize(address, 2, int(rank), coordinator_bind_address=address)
    key, spread = jax.random.key(0), spreader(AxisType.Explicit)
    assert_forest_is_identical(dense, spread)
    assert_scores(boosted(key, spread(X)), spread, rf.log_prob(boosted(key, X), X), 1e-5)
    assert_chains_match(spread)
    bad = X.copy()
    bad[30_000, 2] = np.nan
    with pytest.raises(ValueError, match="nan at row 30000, column 2"):
        dense(key, spread(bad))
    with pytest.raises(ValueError, match="weights must be finite, not negative"):
        dense(key, spread(X), weights=spread(-WEIGHTS))


if __name__ == "__main__":
    jax.config.update("jax_disable_most_optimizations", True)  # as the mark `unoptimised` does
    globals()[sys.argv[1]](*sys.argv[2:])
