"""The paper's estimator twice more: in C, and in JAX as one would first write it.

Each fits rows of the unit cube and returns their log densities.
"""

import ctypes
import functools
import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def native(x: np.ndarray, n_trees: int, depth: int) -> Callable[[], np.ndarray]:
    """Compiles the C forest and lays out `x` for it, so that the returned call times neither."""
    n, d = x.shape
    if n % 1024:
        raise ValueError(f"the C forest takes a multiple of 1024 rows; got {n}")
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_name("forest.c"), f"{folder}/forest.so"
        flags = [
            "-O3",
            "-fschedule-insns",
            "-fsched-pressure",
            # When XLA is held to AVX2, so is the C.
            "-march=haswell"
            if "max_isa=AVX2" in os.environ.get("XLA_FLAGS", "")
            else "-march=native",
            "-fopenmp",
            "-shared",
            "-fPIC",
        ]
        flags += [f"-DROWS={n}", f"-DCOLUMNS={d}", f"-DDEPTH={depth}"]
        subprocess.run(["gcc", *flags, source, "-o", built], check=True)
        run = ctypes.CDLL(built).fit_and_score
    array = np.ctypeslib.ndpointer(flags="C")
    run.argtypes = [array, array, ctypes.c_int, array, array]
    spare = np.zeros(d * (n + 16) + 16, np.uint32)
    aligned = spare[-spare.ctypes.data % 64 // 4 :]  # so that no vector straddles two cache lines
    columns = aligned[: d * (n + 16)].reshape(d, n + 16)
    columns[:, :n] = np.minimum(x.T.astype(float) * 2**32, 2**32 - 1)
    seeds = np.random.default_rng(0).integers(2**32, size=n_trees, dtype=np.uint32)

    def fit_and_score() -> np.ndarray:
        counts, sums = np.zeros(n_trees << depth, np.int32), np.zeros(n, np.int32)
        run(columns, seeds, n_trees, counts, sums)
        return np.log(sums.astype(np.float32) * np.float32(2**depth / (n * n_trees)))

    return fit_and_score


def textbook(key: Array, x: Array, n_trees: int, depth: int) -> Array:
    """Boxes carried down each tree, and one `vmap` across the trees."""
    columns, counts = _textbook_fit(key, x, n_trees, depth)
    return _textbook_score(columns, counts, x, depth)


def _leaves(columns: Array, x: Array, depth: int) -> Array:
    def descend(carry: tuple[Array, Array, Array], _: None) -> tuple[tuple, None]:
        node, lo, hi = carry
        is_cut, middle = columns[node][:, None] == jnp.arange(x.shape[1]), (lo + hi) / 2
        is_above = x >= middle
        lo, hi = jnp.where(is_cut & is_above, middle, lo), jnp.where(is_cut & ~is_above, middle, hi)
        return (2 * node + (is_cut & is_above).any(1), lo, hi), None

    root = jnp.ones(len(x), jnp.int32), jnp.zeros_like(x), jnp.ones_like(x)
    return lax.scan(descend, root, length=depth)[0][0] - 2**depth


@functools.partial(jax.jit, static_argnums=(2, 3))
def _textbook_fit(key: Array, x: Array, n_trees: int, depth: int) -> tuple[Array, Array]:
    columns = jax.random.randint(key, (n_trees, 2**depth), 0, x.shape[1])
    return columns, jax.vmap(lambda c: jnp.bincount(_leaves(c, x, depth), length=2**depth))(columns)


@functools.partial(jax.jit, static_argnums=3)
def _textbook_score(columns: Array, counts: Array, x: Array, depth: int) -> Array:
    found = jax.vmap(lambda c, count: count[_leaves(c, x, depth)])(columns, counts)
    return jnp.log(found.mean(0) * 2**depth / len(x))
