"""What XLA makes of the hot loops."""

import collections
import functools
import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrfde as rf
from experiments.widths import kernels
from jaxrfde._core import programs
from jaxrfde._destructor.layers.boosting import last_largest
from jaxrfde._detector.features import fit_features
from jaxrfde._forest import codes

KEY = jax.random.key(0)
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
PAPER = {"depth": 12, "smoothing": 0.0, "bounds": (0, 1), "n_trees": 2}


def kernels_that_descend_and_gather(job, *arguments):
    """Each level of a descent hashes its draw, and every hash has its own exclusive ors."""
    text = jax.jit(job).lower(*arguments).compile().as_text()
    assert kernels(text)
    is_descent = lambda kernel: len(re.findall(r"= u32\[\d+.* xor\(", kernel)) >= 8
    return [kernel for kernel in kernels(text) if is_descent(kernel) and " gather(" in kernel]


def rows(d):
    return jax.ShapeDtypeStruct((4096, d), np.float32)


@pytest.mark.parametrize(
    ("d", "settings"),
    [(8, PAPER), (100, PAPER), (8, PAPER | {"depth": 26, "smoothing": 0.5})],
    ids=["dense", "wide", "sparse"],
)
def test_no_descent_shares_a_kernel_with_a_gather(d, settings):
    def job(x):
        forest = rf.fit_forest(KEY, x, **settings)
        return rf.log_prob(forest, x), rf.sample(KEY, forest, 4096)

    assert not kernels_that_descend_and_gather(job, rows(d))


def test_the_check_finds_that_fusion_when_nothing_prevents_it(monkeypatch):
    monkeypatch.setattr("jaxrfde._forest.codes.unfused", lambda same: same)
    job = lambda x: rf.log_prob(rf.fit_forest(KEY, x, **PAPER), x)
    # No other test has this shape, so the patch neither misses a cached trace nor spoils one.
    assert kernels_that_descend_and_gather(job, rows(7))


def compile_deepest_unrolled(d, splits):
    partition = rf.random_partition(KEY, 32, d, splits=splits)
    depth = max(depth for depth in range(1, 33) if codes._is_unrolled(partition, depth))
    points = jax.ShapeDtypeStruct((512, d), np.int32)
    packed = jax.eval_shape(functools.partial(codes.pack, depth=depth), partition, points)
    jax.jit(codes.cell_codes, static_argnums=2).lower(partition, packed, depth).compile()


def run_and_dump(script, folder, module):
    """It takes a new process to be rid of the tests' flags, which would hide these faults."""
    flags = f"--xla_dump_to={folder} --xla_dump_hlo_module_re={module}"
    env = os.environ | {"XLA_FLAGS": flags, "JAX_ENABLE_COMPILATION_CACHE": "false"}
    command = [sys.executable, "-c", f"from tests.test_kernels import *; {script}"]
    root = Path(__file__).parents[1]
    subprocess.run(command, env=env | {"JAX_PLATFORMS": "cpu"}, cwd=root, check=True, timeout=300)


def helper_functions(folder, cases, setup="pass"):
    """How many functions XLA cuts out of each case's kernels. Nothing is run, so nothing hangs."""
    script = f"{setup}\nfor case in {cases}: compile_deepest_unrolled(*case)"
    run_and_dump(script, folder, "cell_codes")
    counts = collections.Counter()
    for path in sorted(folder.glob("*cell_codes*no-opt.ll")):
        helpers = re.findall(r"^define .*@fused_computation", path.read_text(), re.MULTILINE)
        counts[path.name.split(".")[0]] += len(helpers)
    return list(counts.values())


def test_no_descent_is_so_long_that_its_levels_are_computed_again(tmp_path):
    cases = [(17, "node"), (60, "node"), (128, "node"), (60, "level")]
    assert helper_functions(tmp_path, cases) == [0] * len(cases)


@pytest.mark.slow
def test_the_check_finds_a_descent_that_is_too_long(tmp_path):
    (count,) = helper_functions(tmp_path, [(60, "node")], "codes._LONGEST_KERNEL = 3200")
    assert count > 10


def walk_a_block(may_divide):
    if may_divide:
        options, off = programs._options, "xla_disable_hlo_passes"
        programs._options = lambda light: {k: v for k, v in options(light).items() if k != off}
    rf.sample(KEY, rf.load(Path(__file__).parent / "saved/format4/fit.npz"), 100)


@pytest.mark.slow
@pytest.mark.skipif(CORES < 2, reason="XLA divides no kernel on one core")
@pytest.mark.parametrize("may_divide", [False, True])
def test_no_kernel_of_the_walk_is_divided_among_threads_unless_xla_may(tmp_path, may_divide):
    run_and_dump(f"walk_a_block({may_divide})", tmp_path, "_walk")
    (program,) = tmp_path.glob("*_walk*after_optimizations.txt")
    assert bool(re.search(r'outer_dimension_partitions":\["', program.read_text())) == may_divide


def test_the_default_forest_of_up_to_32_columns_is_unrolled():
    partitions = [rf.Partition(None, None, d, "midpoint", "node") for d in range(1, 33)]
    assert all(codes._is_unrolled(partition, 32) for partition in partitions)


def test_the_detectors_cuts_share_no_kernel_with_its_search():
    detector = jax.eval_shape(functools.partial(rf.fit_detector, KEY, n_trees=2), rows(8))
    text = jax.jit(rf.anomaly_score).lower(detector, rows(8)).compile().as_text()
    is_cutting = lambda k: re.search(r"u32\[4096\].* or\(", k) and "direction=GE" in k
    cutting = list(filter(is_cutting, kernels(text)))
    assert cutting
    assert not any(" gather(" in kernel for kernel in cutting)


@pytest.mark.parametrize("branch", ["cpu", "default"])
def test_every_device_takes_the_last_of_the_best_splits(monkeypatch, rng, branch):
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda a, **branches: branches[branch](a))
    a, b, c = rng.uniform(1, 2, (3, 200, 45)).astype(np.float32)
    a[0], b[0], c[0] = 1, 1, 1  # a tie
    expected = np.r_[44, (a * np.log(b) + c * np.log(a)).argmax(1)[1:]]
    best = jax.jit(lambda a, b, c: last_largest(a * jnp.log(b) + c * jnp.log(a)))
    np.testing.assert_array_equal(best(a, b, c), expected)


JOBS = {
    "mixture": lambda u, w: rf.layers.gaussian_mixture(components=3).fit(KEY, u, w, 0),
    "whitening": lambda u, w: fit_features(u, w)[0].place(u),
}


@pytest.mark.parametrize("name", JOBS)
@pytest.mark.slow
def test_long_products_are_right(name):
    """jaxlib 0.10.2 can miscompute a product and a sum that it fuses, from 32,769 rows."""
    t = np.sort(
        np.random.default_rng(0).beta(2, 5, (40_000, 1)), 0
    )  # so that rows can't be swapped
    u = jnp.asarray((t + np.random.default_rng(1).beta(2, 2, (40_000, 3))) / 2, jnp.float32)
    fused = jax.jit(JOBS[name])(u, jnp.ones(len(u)))
    with jax.disable_jit():
        one_by_one = JOBS[name](u, jnp.ones(len(u)))
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=2e-4), fused, one_by_one)
