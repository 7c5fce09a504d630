"""A number's regression reads all its parents, and keeps a tight linear relation tight."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

import jaxrfde as rf
from experiments.growth import clustered_table
from jaxrfde import tables
from jaxrfde._conditional import lines
from jaxrfde._conditional.clusters import find_clusters
from jaxrfde._conditional.scales import Curve
from jaxrfde._data.gate import Gate

KEY = jax.random.key(0)


def standardised(x, weights):
    limits = np.repeat([[-1e9], [1e9]], x.shape[1], 1)
    return lines.standardise(np.arange(x.shape[1]), limits, x.T.repeat(4, 0), weights)


def uses_lines(model):
    return any(b.conditionals.parents.lines.curve.gain.any() for b in model._chains.modelled)


def test_each_miss_is_that_of_a_refit_without_the_row(rng):
    x, weights = rng.normal(size=(30, 4)) @ rng.normal(size=(4, 4)), rng.uniform(0.5, 2, 30)
    rows = standardised(x, weights)
    misses = lines._fit(rows, np.zeros(30, int), 1e-10, 1).misses
    for i, j in np.ndindex(x.shape):
        design, root = np.c_[np.ones(30), x[:, :j]], np.sqrt(weights * (np.arange(30) != i))
        slopes = np.linalg.lstsq(design * root[:, None], x[:, j] * root)[0]
        assert misses[j, i] * rows.units[j] == pytest.approx(x[i, j] - design[i] @ slopes, abs=1e-5)


def test_the_lines_of_clusters_predict_the_mixtures_conditional_mean():
    x, fresh = np.split(clustered_table(6500, 6, 3, 1) + 100, [6000])
    peer = GaussianMixture(3, n_init=3, random_state=0, reg_covar=1e-12).fit(x)
    rows, curve = standardised(x, np.ones(len(x))), Curve(*np.array([100, 1e-6, 0, 1e5]))
    found = lines.lines_of(rows, lines.propose(rows, peer.predict(x), 16), 5, curve, 6)[0]
    odds, means = [], []
    for share, mean, cov in zip(peer.weights_, peer.means_, peer.covariances_, strict=True):
        odds.append(share * stats.multivariate_normal(mean[:5], cov[:5, :5]).pdf(fresh[:, :5]))
        means.append(mean[5] + (fresh[:, :5] - mean[:5]) @ np.linalg.solve(cov[:5, :5], cov[5, :5]))
    expected = (np.multiply(odds, means)).sum(0) / np.sum(odds, 0)
    for features in (fresh.T.repeat(4, 0), jax.numpy.asarray(fresh.T.repeat(4, 0))):
        np.testing.assert_allclose(100 + 10 * found.score(features), expected, atol=0.02)


def test_more_columns_than_rows_give_no_line_that_seems_exact(rng):
    rows = standardised(rng.normal(size=(20, 50)), np.ones(20))
    assert abs(lines.propose(rows, np.zeros(20, int), 1).misses).mean(1).min() > 0.4


@pytest.mark.parametrize("count", [1, 4])
def test_clusters_are_found_unless_each_is_one_holders(count, rng):
    members = rng.integers(count, size=2000)
    z = (3 * rng.normal(size=(count, 20))[members] + rng.normal(size=(2000, 20))).T
    find = lambda holders: find_clusters(z, Gate.of(holders[None], 5, np.ones(2000)), 16, rng)
    assert adjusted_rand_score(members, find(np.arange(2000))) > 0.99
    assert not find(members).any()


def test_a_tight_gaussian_is_fitted_as_well_as_by_a_gaussian(tmp_path):
    train, test = np.split(clustered_table(3000, 8, 1, 1), [2000])
    rf.save(tmp_path / "model", rf.fit(KEY, train, effort=0.2))
    model = rf.load(tmp_path / "model")
    gaussian = stats.multivariate_normal(train.mean(0), np.cov(train.T))
    scores = rf.log_prob(model, test)
    assert scores.mean() > gaussian.logpdf(test).mean() - 0.03 * 8
    drawn = gaussian.logpdf(rf.sample(KEY, model, 2000))
    assert np.median(drawn) == pytest.approx(np.median(gaussian.logpdf(test)), abs=0.5)


def test_independent_columns_keep_no_lines(rng):
    assert not uses_lines(rf.fit(KEY, rng.lognormal(size=(2000, 8)), effort=0.01))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("clusters", "covariances", "lag"), [(1, 1, 0.05), (5, 1, 0.1), (5, 5, 0.3)]
)
def test_a_wide_table_is_fitted_as_well_as_by_the_right_mixture(clusters, covariances, lag):
    train, test = np.split(clustered_table(4000, 30, clusters, covariances), [3000])
    peer = GaussianMixture(clusters, n_init=3, random_state=0).fit(train)
    model = rf.fit(KEY, train, effort=0.1)
    scores = rf.log_prob(model, test)
    assert scores.mean() / 30 > peer.score(test) / 30 - lag
    # Rounding may move a cell across a step of the trees.
    assert np.median(abs(jax.jit(rf.log_prob)(model, test[:64]) - scores[:64])) < 0.01


@pytest.mark.slow
def test_a_target_reads_more_parents_than_a_network_has_inputs(rng):
    x = rng.normal(size=(3500, 300))
    y = x @ rng.normal(size=300) + 0.1 * rng.normal(size=3500)
    model = rf.fit(KEY, y[:3000, None], given=x[:3000], effort=0.05)
    best = stats.norm(scale=0.1).entropy()
    assert rf.log_prob(model, y[3000:, None], given=x[3000:]).mean() > -best - 0.25


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:(in )?column")
def test_no_line_passes_through_each_of_a_few_holders(rng):
    """Twelve people's fourteen traits fix one another exactly, though only for those twelve."""
    who = np.arange(12).repeat(40)
    frame = pd.DataFrame(rng.normal(size=(12, 14))[who]).add_prefix("x").assign(person_id=who)
    frame["visit"] = rng.normal(size=len(who))
    (block,) = tables.fit(KEY, frame, effort=0.01, rules=False).chains.modelled
    parents = block.conditionals.parents
    assert not ((parents.lines.curve.gain != 0) & (parents.mean.spread[..., 0] < 0.01)).any()
