"""The forest against brute-force counts over `cell_bounds`."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxrfde as rf
from tests.brute_force import clumps, forest_log_density

pytestmark = pytest.mark.unoptimised
KEY = jax.random.key(0)
N = 150


def fit(x, **settings):
    return rf.fit_forest(KEY, x, **{"n_trees": 4, "bounds": (0, 1), "smoothing": 0.0} | settings)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-4)


# One case for each way of finding a cell and each way of storing its count.
@pytest.mark.parametrize(
    ("d", "depth", "settings"),
    [
        (3, 0, {}),
        (8, 12, {}),
        (3, 32, {}),
        (11, 15, {}),
        (3, 7, {"splits": "level"}),
        (3, 6, {"cuts": "random"}),
        (40, 5, {}),
        (100, 12, {}),
        (60, 22, {}),
        (400, 32, {}),
        (1, 28, {}),
        (2, 32, {"splits": "level"}),
        (20, 16, {}),
        (2, 64, {}),
        (3, 40, {"cuts": "random", "splits": "level"}),
    ],
)
def test_densities_equal_a_brute_force_count(d, depth, settings):
    x = clumps(N, d)
    query = np.r_[x[:60], np.clip(x[:60] + np.float32(1e-5), 0, 1), clumps(30, d, seed=1)]
    for smoothing in (0.0, 0.7):
        forest = fit(x, depth=depth, smoothing=smoothing, **settings)
        expected = forest_log_density(forest.partitions, x, query, depth, smoothing) if depth else 0
        assert_close(rf.log_prob(forest, query), expected)


@pytest.mark.parametrize(("n", "depth"), [(1025, 8), (70_001, 8), (70_001, 20)])
@pytest.mark.slow
def test_counts_of_rows_that_fill_no_whole_block(n, depth):
    x = clumps(n, 2)
    forest, some = fit(x, depth=depth, n_trees=2), np.r_[:10, n - 10 : n]
    expected = forest_log_density(forest.partitions, x, x[some], depth)
    assert_close(np.asarray(rf.log_prob(forest, x))[some], expected)
    assert_close(np.asarray(jax.jit(rf.log_prob)(forest, x))[some], expected)


@pytest.mark.slow
def test_stored_gains_equal_a_walk_on_stepped_columns():
    x = np.random.default_rng(0).normal(size=(2, N, 3)).round(1)
    forest = rf.fit_forest(KEY, x[0], n_trees=3, depth=20, smoothing=0.7, resolution=[0.1, 0, 1])
    walked = rf.loo_log_prob(forest, x.reshape(-1, 3), weights=np.zeros(2 * N))
    assert_close(rf.log_prob(forest, x).ravel(), walked)


@pytest.mark.parametrize("depth", [6, 20])
def test_leave_one_out_equals_a_refit_without_the_row(depth):
    x, weights = clumps(N, 2), np.random.default_rng(0).choice([0.25, 1.0, 3.0], N)
    for smoothing in (0.0, 0.5):
        forest = fit(x, depth=depth, smoothing=smoothing, weights=weights)
        scores = rf.loo_log_prob(forest, x, weights=weights)
        for i in range(12):
            less = weights - np.minimum(weights, 1) * (np.arange(N) == i)
            refit = fit(x, depth=depth, smoothing=smoothing, weights=less)
            assert_close(scores[i], rf.log_prob(refit, x)[i])


@pytest.mark.parametrize("depth", [6, 20])
def test_integer_weights_are_copies(depth):
    x, weights = clumps(N, 2), np.random.default_rng(0).integers(4, size=N)
    padded = np.where(weights[:, None] > 0, x, np.nan)
    forest = fit(padded, depth=depth, weights=weights)
    copies = np.repeat(x, weights, axis=0)
    assert_close(rf.log_prob(forest, x), forest_log_density(forest.partitions, copies, x, depth))
    expected = forest_log_density(forest.partitions, copies, x[weights > 0], depth, left_out=1)
    assert_close(rf.loo_log_prob(forest, x[weights > 0]), expected)


@pytest.mark.parametrize("depth", [6, 20])
def test_light_rows_survive_beside_heavy_ones(depth):
    x, weights = clumps(N, 2), 10 ** np.random.default_rng(0).uniform(-12, 6, N)
    forest = fit(x, depth=depth, weights=weights, smoothing=1e-14)
    expected = forest_log_density(forest.partitions, x, x, depth, 1e-14, weights)
    assert_close(rf.log_prob(forest, x), expected)


@pytest.mark.parametrize("depth", [1, 22])
def test_many_fractional_weights_do_not_drift(depth):
    n = 300_001  # several blocks of rows, the last of them overlapping
    x = np.where(np.arange(n) < 1000, 0.25, 0.75).astype(np.float32)
    forest = fit(x, depth=depth, weights=np.full(n, 0.1), n_trees=1)
    expected = np.log(np.where(x == 0.25, 1000, n - 1000) / n * 2**depth)
    assert_close(rf.log_prob(forest, x), expected)


def test_counts_past_the_precision_of_float32_stay_exact():
    x, weights = np.array([0.1, 0.1, 0.9]), np.array([2**30, 1, 2**30 - 2])
    counts = fit(x, depth=1, weights=weights)._trees.tables.counts
    np.testing.assert_array_equal(counts[0], [2**30 + 1, 2**30 - 2])


def test_bounds_scale_the_box_and_include_their_ends():
    u, lo, width = clumps(N, 3), np.array([-2.0, 0.0, 0.0]), np.array([4.0, 2.0**-20, 64.0])
    u = np.round(u * 1024) / 1024
    forest = fit(lo + width * u, depth=6, bounds=(lo, lo + width))
    expected = forest_log_density(forest.partitions, u, u, 6) - np.log(width).sum()
    assert_close(rf.log_prob(forest, lo + width * u), expected)


def test_memory_follows_the_rows_not_the_depth():
    size = sum(leaf.nbytes for leaf in jax.tree.leaves(fit(clumps(N, 2), depth=64)))
    assert size < 4 * N * 24


@pytest.mark.slow
def test_float64(x64):
    x = clumps(N, 3)
    forest = fit(x, depth=34, smoothing=0.3, cuts="random")
    expected = forest_log_density(forest.partitions, x, x, 34, 0.3)
    np.testing.assert_allclose(rf.log_prob(forest, x), expected, atol=1e-11)
    default = rf.fit_forest(KEY, x, n_trees=2, weights=np.ones(N))
    assert rf.sample(KEY, default, 5).dtype == rf.loo_log_prob(default, x).dtype == np.float64


def test_the_chosen_settings_maximise_leave_one_out_likelihood():
    x = np.random.default_rng(0).beta(2, 8, (400, 2))
    forest = rf.fit_forest(KEY, x, n_trees=8, bounds=(0, 1), max_depth=14)

    def score(depth, smoothing):
        return rf.loo_log_prob(rf.truncate(forest, depth=depth, smoothing=smoothing), x).mean()

    grid = np.meshgrid(np.arange(15), 2.0 ** np.arange(-5, 9, dtype=np.float32))
    scores = jax.vmap(score)(*(axis.ravel() for axis in grid))
    assert 3 < forest.depth <= 14
    assert rf.loo_log_prob(forest, x).mean() == pytest.approx(float(scores.max()), abs=1e-4)


@pytest.mark.slow
def test_default_weights_are_copies_too():
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(60, 2)), np.tile([0, 1, 2, 3, 4], 12)
    weighted = rf.fit_forest(KEY, x, n_trees=4, weights=weights)
    copied = rf.fit_forest(KEY, np.repeat(x, weights, axis=0), n_trees=4)
    query = rng.normal(size=(50, 2))
    assert_close(rf.log_prob(weighted, query), rf.log_prob(copied, query))


@pytest.mark.slow
def test_a_given_resolution_spreads_mass_over_whole_steps():
    x = np.random.default_rng(0).binomial(6, 0.4, 3000)
    forest = fit(x, depth=24, bounds=(-0.5, 6.5), resolution=1.0)
    query = np.arange(7)[:, None] + [-0.45, 0, 0.45]
    expected = np.bincount(x)[:, None] / len(x) + 0 * query
    np.testing.assert_allclose(np.exp(rf.log_prob(forest, query)), expected, rtol=1e-4)


@pytest.mark.slow
def test_the_default_beats_a_gaussian_on_a_real_table(data_file):
    x = pd.read_csv(data_file("tabular/power_plant.csv.gz")).drop_duplicates().to_numpy()
    train, test = np.split(np.random.default_rng(0).permutation(x), [8000])
    gaussian = stats.multivariate_normal(train.mean(0), np.cov(train.T)).logpdf(test).mean()
    assert rf.log_prob(rf.fit_forest(KEY, train), test).mean() > gaussian + 0.5
