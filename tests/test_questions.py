"""Marginals and conditionals, against numerical integration and a Gaussian's closed form."""

import functools

import jax
import numpy as np
import pytest

import jaxrfde as rf
from tests.marks import each

pytestmark = pytest.mark.unoptimised
KEY = jax.random.key(0)
X = (np.random.default_rng(0).normal(size=(2000, 2)) @ [[1, 0.8], [0, 0.6]]).astype(np.float32)
FORESTS = {
    "dense, unsmoothed": {"depth": 7, "smoothing": 0.0, "bounds": (-5, 5)},
    "sparse, smoothed, unbounded": {"depth": 14, "smoothing": 0.5},
    "stepped, random cuts": {"depth": 13, "smoothing": 1.0, "cuts": "random", "resolution": [0, 1]},
}
each_forest = each(FORESTS, slow=["stepped, random cuts"])
EDGES = np.sinh(np.linspace(-5, 5, 20_001))
ROWS = np.array([[0.3, np.nan], [np.nan, -1.2], [-2.1, np.nan]], np.float32)
OBSERVED = ~np.isnan(ROWS)


@functools.cache
def forest(name):
    return rf.fit_forest(KEY, X[:300], n_trees=3, **FORESTS[name])


@functools.cache
def masses(name):
    """For each of ROWS, the joint density times the width of each step along its hidden column."""
    middles = (EDGES[1:] + EDGES[:-1]) / 2
    lines = np.where(OBSERVED[:, None], ROWS[:, None], middles[:, None])
    return np.exp(rf.log_prob(forest(name), lines), dtype=float) * np.diff(EDGES)


@each_forest
def test_marginals_equal_the_integral_of_the_density(name):
    rows = np.r_[ROWS, X[:2], [[np.nan, 0]]].astype(np.float32)
    observed = np.r_[OBSERVED, [[True, True], [False, False], [True, False]]]
    marginals = jax.jit(rf.marginal_log_prob)(forest(name), rows, observed)
    expected = [*np.log(masses(name).sum(1)), rf.log_prob(forest(name), X[0]), 0, np.nan]
    np.testing.assert_allclose(marginals, expected, atol=0.005)


@each_forest
def test_conditional_samples_follow_the_density(name):
    rows, observed = (np.broadcast_to(a, (3000, 3, 2)) for a in (ROWS, OBSERVED))
    drawn = np.asarray(rf.conditional_sample(KEY, forest(name), rows, observed))
    np.testing.assert_array_equal(drawn[observed], rows[observed])
    for values, mass in zip(drawn[:, ~OBSERVED].T, masses(name), strict=True):
        measured = np.searchsorted(np.sort(values), EDGES[1:]) / len(values)
        assert abs(measured - mass.cumsum() / mass.sum()).max() < 0.035


def test_conditionals_integrate_to_one_and_are_nan_without_density():
    model = forest("dense, unsmoothed")
    line = np.c_[np.full(1280, 0.3), (np.arange(1280) + 0.5) / 128 - 5]
    line = np.r_[line, [[4.99, -4.99], [6, 0]]]  # in empty cells, and out of bounds
    observed = np.c_[np.ones(len(line), bool), np.arange(len(line)) == 1280]
    scores = np.asarray(rf.conditional_log_prob(model, line, observed))
    assert np.exp(scores[:-2]).mean() * 10 == pytest.approx(1, abs=1e-4)
    drawn = np.asarray(rf.conditional_sample(KEY, model, line, observed))
    assert np.isnan(scores[-2:]).all()
    assert np.isnan(drawn[-2:]).all()
    assert np.isfinite(drawn[:-2]).all()


def test_a_deep_forest_visits_only_occupied_cells():
    x = np.random.default_rng(0).uniform(size=(50, 6))
    deep = rf.fit_forest(KEY, x, depth=64, smoothing=1.0, bounds=(0, 1), n_trees=2)
    assert rf.marginal_log_prob(deep, x[0], np.zeros(6, bool)) == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize(
    "fit", [functools.partial(rf.fit_forest, n_trees=20), functools.partial(rf.fit, effort=0.03)]
)
@pytest.mark.slow
def test_conditional_samples_match_a_gaussian(fit):
    rows = np.r_[np.tile([1, np.nan], (1000, 1)), [[np.nan, 0]]]
    drawn = np.asarray(rf.conditional_sample(KEY, fit(KEY, X), rows, [True, False]))
    assert np.isnan(drawn[-1]).all()
    assert (drawn[:-1, 0] == 1).all()
    assert drawn[:-1, 1].mean() == pytest.approx(0.8, abs=0.1)
    assert drawn[:-1, 1].std() == pytest.approx(0.6, abs=0.1)


def test_approximate_samples_find_a_narrow_conditional():
    """Given column 0 below ½, column 1 has 90% of its mass in a tenth of its range."""
    tree = rf.tree_destructor([0, 1, -1], [0.5, 0.1, 0.5], [0.5, 0.9, 0.5], 2)
    drawn = rf.conditional_sample(KEY, tree, np.tile([0.2, np.nan], (3000, 1)), [True, False])
    assert np.mean(np.asarray(drawn[:, 1]) < 0.1) == pytest.approx(0.9, abs=0.02)
    with pytest.raises(TypeError, match="only forests, from fit_forest, have exact marginals"):
        rf.marginal_log_prob(tree, drawn, [True, False])


@pytest.mark.parametrize(
    ("observed", "error", "message"),
    [([1, 0], TypeError, "must be a boolean mask"), ([True] * 3, ValueError, "must have shape")],
)
def test_bad_masks_are_named(observed, error, message):
    model = forest("dense, unsmoothed")
    for ask in (rf.marginal_log_prob, functools.partial(rf.conditional_sample, KEY)):
        with pytest.raises(error, match=f"observed {message}"):
            ask(model, ROWS, observed)
