"""The built-in layer recipes. Strengths may be traced; sizes are static."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrfde._core.checks import AnyArray, positive, static_int, traceable_float
from jaxrfde._data.folds import fold_positions
from jaxrfde._destructor.base import Chain, Destructor
from jaxrfde._destructor.layers.boosting import grow_boosted_tree
from jaxrfde._destructor.layers.growing import grow_density_tree, grow_random_tree
from jaxrfde._destructor.layers.histogram import fit_column_cdfs, fit_leaf_cdfs
from jaxrfde._destructor.layers.mixture import fit_mixture
from jaxrfde._destructor.layers.rotation import Rotation, fit_normal_cdfs, random_pair_rotations
from jaxrfde._destructor.recipe import Recipe
from jaxrfde._triangular.network import LEAST_WIDTH
from jaxrfde._triangular.training import Schedule, fit_triangular
from jaxrfde._triangular.views import CubeViews

_AXIS_LAYERS = 100  # edges and spikes lie along the columns, so rotations wait until they're gone


def boosted_tree(
    learning_rate: ArrayLike = 0.1, depth: int = 6, *, bins: int = 16, rotate_every: ArrayLike = 10
) -> Recipe:
    """A greedy tree destructor, shrunk towards the identity: the default layer.

    Args:
        learning_rate: How far, in (0, 1], a split moves from its share of volume to that of rows.
        depth: From 1 to 12; static.
        bins: Of the histogram across each node's box; static.
        rotate_every: From the 100th layer on, every so many layers end by rotating random pairs of
            columns. 0 means never.
    """
    strengths = {
        "learning_rate": _share("learning_rate", learning_rate),
        "rotate_every": traceable_float(
            "rotate_every",
            rotate_every,
            "a whole number, at least 0",
            lambda v: (v >= 0) & (v % 1 == 0),
        ),
    }
    sizes = ("depth", static_int("depth", depth, 1, 12)), ("bins", static_int("bins", bins, 2, 256))
    return Recipe(_boosted_tree, strengths, sizes, patience=50, max_layers=1000, takes_total=True)


def random_tree(
    pseudocount: ArrayLike = 100.0,
    *,
    leaves: int = 4,
    bins: int = 10,
    min_leaf_share: ArrayLike = 0.1,
) -> Recipe:
    """The paper's RandTree: a random rotation, then a random tree with histograms in its leaves.

    Args:
        pseudocount: Added to each bin of each leaf's histograms.
        leaves: At most so many; static.
        bins: Static.
        min_leaf_share: The least share of the rows that a leaf may hold.
    """
    strengths = {
        "pseudocount": positive("pseudocount", pseudocount),
        "min_leaf_share": _share("min_leaf_share", min_leaf_share),
    }
    sizes = ("leaves", static_int("leaves", leaves, 1, 1024)), ("bins", static_int("bins", bins, 1))
    return Recipe(_random_tree, strengths, sizes, patience=50, start="normal")


def density_tree(
    uniform_weight: ArrayLike = 0.9, *, min_leaf_rows: ArrayLike = 10, max_leaves: int = 256
) -> Recipe:
    """The paper's DensityTree: a random rotation, then a greedy density tree at most 32 deep.

    Args:
        uniform_weight: w in (0, 1] gives a leaf the mass (1 − w) · count / n + w · volume.
        min_leaf_rows: The least weight that a leaf may hold.
        max_leaves: Static.
    """
    strengths = {
        "uniform_weight": _share("uniform_weight", uniform_weight),
        "min_leaf_rows": positive("min_leaf_rows", min_leaf_rows),
    }
    sizes = (("max_leaves", static_int("max_leaves", max_leaves, 1)),)
    return Recipe(_density_tree, strengths, sizes, patience=20, max_layers=200, start="normal")


def random_linear(pseudocount: ArrayLike = 100.0, *, bins: int = 20) -> Recipe:
    """The paper's RandLin: a random rotation, then a histogram CDF for each column.

    Args:
        pseudocount: Added to each bin.
        bins: Static.
    """
    strengths = {"pseudocount": positive("pseudocount", pseudocount)}
    return Recipe(
        _random_linear,
        strengths,
        (("bins", static_int("bins", bins, 1)),),
        patience=50,
        start="normal",
    )


def gaussian_mixture(standard_weight: ArrayLike = 0.5, *, components: int = 20) -> Recipe:
    """The paper's GausMix: the conditional CDFs of a spherical mixture on the normal scores.

    Args:
        standard_weight: The weight, in (0, 1), of one component that is fixed at N(0, I).
        components: Including that one; static.
    """
    weight = traceable_float(
        "standard_weight", standard_weight, "in (0, 1)", lambda v: (v > 0) & (v < 1)
    )
    sizes = (("components", static_int("components", components, 2)),)
    return Recipe(
        _gaussian_mixture,
        {"standard_weight": weight},
        sizes,
        patience=5,
        max_layers=50,
        start="normal",
    )


def triangular(learning_rate: ArrayLike = 0.035, *, steps: int = 1000, width: int = 32) -> Recipe:
    """Each column's CDF given those before it in a random order, from a small network.

    A tenth of the rows is kept aside, to stop each network's training.

    Args:
        learning_rate: In (0, 1]: the peak for a column that has 8 or more before it. Earlier
            columns take up to √8 times as much.
        steps: At most so many batches of 256 rows for each column; static.
        width: Of the networks, at least 32; static.
    """
    strengths = {"learning_rate": _share("learning_rate", learning_rate)}
    steps = static_int("steps", steps, 1, 2**16)
    width = static_int("width", width, LEAST_WIDTH, 512)
    sizes = ("steps", steps), ("width", width)
    return Recipe(_triangular, strengths, sizes, patience=1, max_layers=4, start="smooth")


def _share(name: str, value: Any) -> AnyArray:
    return traceable_float(name, value, "in (0, 1]", lambda v: (v > 0) & (v <= 1))


def _boosted_tree(
    key: Array,
    u: Array,
    weights: Array,
    index: Array,
    *,
    learning_rate: Array,
    rotate_every: Array,
    depth: int,
    bins: int,
    total: Callable[[Array], Array],
) -> Destructor:
    tree_key, rotation_key = jax.random.split(key)
    rotates = (index + 1 >= _AXIS_LAYERS) & ((index + 1) % rotate_every == 0)
    tree = grow_boosted_tree(tree_key, u, weights, depth, bins, learning_rate, total)
    return Chain((tree, random_pair_rotations(rotation_key, u.shape[1], u.dtype, rotates)))


def _random_tree(
    key: Array,
    u: Array,
    weights: Array,
    _: Array,
    *,
    pseudocount: Array,
    min_leaf_share: Array,
    leaves: int,
    bins: int,
) -> Destructor:
    rotation_key, tree_key = jax.random.split(key)
    turn, u = _turn(rotation_key, u, weights)
    tree = grow_random_tree(tree_key, u, weights, leaves, min_leaf_share)
    return Chain((turn, fit_leaf_cdfs(tree, u, weights, bins, pseudocount), tree))


def _density_tree(
    key: Array,
    u: Array,
    weights: Array,
    _: Array,
    *,
    uniform_weight: Array,
    min_leaf_rows: Array,
    max_leaves: int,
) -> Destructor:
    turn, u = _turn(key, u, weights)
    return Chain((turn, grow_density_tree(u, weights, max_leaves, min_leaf_rows, uniform_weight)))


def _random_linear(
    key: Array, u: Array, weights: Array, _: Array, *, pseudocount: Array, bins: int
) -> Destructor:
    turn, u = _turn(key, u, weights)
    return Chain((turn, fit_column_cdfs(u, weights, bins, pseudocount)))


def _gaussian_mixture(
    key: Array, u: Array, weights: Array, _: Array, *, standard_weight: Array, components: int
) -> Destructor:
    return fit_mixture(key, u, weights, components, standard_weight)


def _triangular(
    key: Array, u: Array, weights: Array, _: Array, *, learning_rate: Array, steps: int, width: int
) -> Destructor:
    order_key, fold_key, network_key = jax.random.split(key, 3)
    is_held = (fold_positions(fold_key, weights) < 0.1) & ((weights > 0).sum() >= 10)
    held_out, order = jnp.where(is_held, weights, 0), jax.random.permutation(order_key, u.shape[1])
    views, schedule = CubeViews(jnp.zeros_like(u[0])), Schedule(width, steps, learning_rate)
    return fit_triangular(network_key, views, u, order, weights - held_out, held_out, schedule)


def _turn(key: Array, u: Array, weights: Array) -> tuple[Destructor, Array]:
    """The paper's R, and its output: a random rotation, then newly fitted normal CDFs."""
    rotation = Rotation(jax.random.orthogonal(key, u.shape[1], dtype=u.dtype))
    u = rotation._forward(u)[0]
    normals = fit_normal_cdfs(u, weights)
    return Chain((rotation, normals)), normals._forward(u)[0]
