"""The built-in layer recipes. Strengths may be traced; sizes are static."""

from typing import Any

import jax
from jax import Array
from jax.typing import ArrayLike

from jaxrfde._core.checks import positive, share, static_int, traceable_float
from jaxrfde._core.promotion import with_standard_promotion
from jaxrfde._destructor.base import Chain, Destructor
from jaxrfde._destructor.layers.boosting import grow_layer
from jaxrfde._destructor.layers.growing import grow_density_tree, grow_random_tree
from jaxrfde._destructor.layers.histogram import fit_column_cdfs, fit_leaf_cdfs
from jaxrfde._destructor.layers.mixture import fit_mixture
from jaxrfde._destructor.layers.rotation import Rotation, fit_normal_cdfs
from jaxrfde._destructor.recipe import Recipe


@with_standard_promotion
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
    rate, is_count = share("learning_rate", learning_rate), lambda v: (v >= 0) & (v % 1 == 0)
    every = traceable_float("rotate_every", rotate_every, "a whole number, at least 0", is_count)
    strengths = {"learning_rate": rate, "rotate_every": every}
    sizes = ("depth", static_int("depth", depth, 1, 12)), ("bins", static_int("bins", bins, 2, 256))
    return Recipe(_boosted_tree, strengths, sizes, patience=50, max_layers=1000, takes_total=True)


@with_standard_promotion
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
        "min_leaf_share": share("min_leaf_share", min_leaf_share),
    }
    sizes = ("leaves", static_int("leaves", leaves, 1, 1024)), ("bins", static_int("bins", bins, 1))
    return Recipe(_random_tree, strengths, sizes, patience=50, start="normal")


@with_standard_promotion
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
        "uniform_weight": share("uniform_weight", uniform_weight),
        "min_leaf_rows": positive("min_leaf_rows", min_leaf_rows),
    }
    sizes = (("max_leaves", static_int("max_leaves", max_leaves, 1)),)
    return Recipe(_density_tree, strengths, sizes, patience=20, max_layers=200, start="normal")


@with_standard_promotion
def random_linear(pseudocount: ArrayLike = 100.0, *, bins: int = 20) -> Recipe:
    """The paper's RandLin: a random rotation, then a histogram CDF for each column.

    Args:
        pseudocount: Added to each bin.
        bins: Static.
    """
    strengths = {"pseudocount": positive("pseudocount", pseudocount)}
    sizes = (("bins", static_int("bins", bins, 1)),)
    return Recipe(_random_linear, strengths, sizes, patience=50, start="normal")


@with_standard_promotion
def gaussian_mixture(standard_weight: ArrayLike = 0.5, *, components: int = 20) -> Recipe:
    """The paper's GausMix: the conditional CDFs of a spherical mixture on the normal scores.

    Args:
        standard_weight: The weight, in (0, 1), of one component that is fixed at N(0, I).
        components: Including that one; static.
    """
    is_inside = lambda v: (v > 0) & (v < 1)
    weight = traceable_float("standard_weight", standard_weight, "in (0, 1)", is_inside)
    strengths = {"standard_weight": weight}
    sizes = (("components", static_int("components", components, 2)),)
    return Recipe(fit_mixture, strengths, sizes, patience=5, max_layers=50, start="normal")


def _boosted_tree(*arguments: Array, **settings: Any) -> Destructor:
    return grow_layer(*arguments, **settings)[0]


def _random_tree(
    key: Array, u: Array, weights: Array, _: Array, pseudocount: Array, bins: int, **settings: Any
) -> Chain:
    rotation_key, tree_key = jax.random.split(key)
    turn, u = _turn(rotation_key, u, weights)
    tree = grow_random_tree(tree_key, u, weights, **settings)
    return Chain((turn, fit_leaf_cdfs(tree, u, weights, bins, pseudocount), tree))


def _density_tree(key: Array, u: Array, weights: Array, _: Array, **settings: Any) -> Chain:
    turn, u = _turn(key, u, weights)
    return Chain((turn, grow_density_tree(u, weights, **settings)))


def _random_linear(key: Array, u: Array, weights: Array, _: Array, **settings: Any) -> Chain:
    turn, u = _turn(key, u, weights)
    return Chain((turn, fit_column_cdfs(u, weights, **settings)))


def _turn(key: Array, u: Array, weights: Array) -> tuple[Chain, Array]:
    """The paper's R, and its output: a random rotation, then newly fitted normal CDFs."""
    rotation = Rotation(jax.random.orthogonal(key, u.shape[1], dtype=u.dtype))
    u = rotation._forward(u)[0]
    normals = fit_normal_cdfs(u, weights)
    return Chain((rotation, normals)), normals._forward(u)[0]
