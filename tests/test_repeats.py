"""Copied rows, counted rows and padding, in every model."""

import functools

import jax
import numpy as np
import pytest

import jaxrfde as rf
from jaxrfde._data.thinning import thin
from tests.marks import each

KEY = jax.random.key(0)
FITS = {
    "fit": functools.partial(rf.fit, KEY, effort=0.25),
    "forest": functools.partial(rf.fit_forest, KEY),
    "destructor": functools.partial(rf.fit_destructor, KEY),
}
each_model = pytest.mark.parametrize("name", FITS)
own_programs = functools.partial(pytest.param, marks=[pytest.mark.unoptimised, pytest.mark.slow])


def gaussian(n, seed=0):
    return np.random.default_rng(seed).normal(size=(n, 3)) @ [[1, 0.8, 0], [0, 0.6, 0], [0, 0, 1]]


FRESH = gaussian(4000, seed=1)


def padded(x, n):
    return np.r_[x, np.full((n - len(x), x.shape[1]), np.nan)], (np.arange(n) < len(x)).astype(int)


def flagged(detector):
    return np.mean(np.asarray(rf.anomaly_pvalue(detector, FRESH)) < 0.01)


@each(FITS, slow=["forest"])
def test_copied_rows_score_like_the_distinct_ones(name):
    x = gaussian(500)  # the shape of the awkward tables, so that it compiles nothing new
    score = lambda rows: float(rf.log_prob(FITS[name](rows), FRESH).mean())
    distinct = score(x)
    assert score(np.tile(x, (4, 1))) == pytest.approx(distinct, abs=0.15)
    assert score(np.random.default_rng(0).choice(x, 2000)) == pytest.approx(distinct, abs=0.15)


@pytest.mark.parametrize("name", ["fit", own_programs("forest"), own_programs("destructor")])
def test_counted_rows_are_evidence(name):
    corners = np.array([[0, 0], [1, 1], [0, 1], [1, 0]])
    model = FITS[name](corners[:2], weights=[5000, 5000])
    rows = np.asarray(rf.sample(KEY, model, 4000)).round()
    shares = (rows[:, None] == corners).all(2).mean(0)
    np.testing.assert_allclose(shares, [0.5, 0.5, 0, 0], atol=0.04)
    np.testing.assert_allclose(np.exp(rf.log_prob(model, corners)), [0.5, 0.5, 0, 0], atol=0.07)


@pytest.mark.slow
@each_model
def test_a_table_of_counts_equals_its_rows(name):
    rng = np.random.default_rng(0)
    cells = np.stack(np.meshgrid(np.arange(10), np.arange(10)), -1).reshape(-1, 2)
    truth = rng.dirichlet(np.ones(100))
    counts = rng.multinomial(4000, truth)
    within = cells + rng.uniform(-0.5, 0.5, (40, 100, 2))
    score = lambda model: float(np.mean(rf.log_prob(model, within) @ truth))
    counted = score(FITS[name](cells, weights=counts))
    assert counted == pytest.approx(score(FITS[name](np.repeat(cells, counts, 0))), abs=0.03)
    assert counted > np.log(1 / 100) + 0.1  # only the counts tell one cell from another


@each_model
@pytest.mark.parametrize("n", [20_000, 40_000])
@pytest.mark.slow
def test_padding_changes_nothing(name, n):
    x = gaussian(1000)
    rows, weights = padded(x, n)
    models = FITS[name](x), FITS[name](rows, weights=weights)
    plain, with_padding = (float(rf.log_prob(model, FRESH).mean()) for model in models)
    assert with_padding == pytest.approx(plain, abs=0.02 if name == "fit" else 1e-3)


@pytest.mark.parametrize(
    ("x", "weights"),
    [
        (np.tile(gaussian(400), (5, 1)), None),
        (gaussian(2000), np.full(2000, 100)),
        padded(gaussian(1000), 20_000),
        pytest.param(*padded(gaussian(1000), 40_000), marks=pytest.mark.slow),
    ],
    ids=["copied", "weighted", "padded", "padded more"],
)
@pytest.mark.unoptimised
def test_the_detector_stays_calibrated(x, weights):
    assert 0.002 < flagged(rf.fit_detector(KEY, x, weights=weights)) < 0.025


@pytest.mark.unoptimised
def test_a_training_row_counts_once_in_its_own_pvalue():
    x = gaussian(1000)
    detector = rf.fit_detector(KEY, x)
    scores = np.asarray(rf.anomaly_score(detector, x))
    expected = np.mean(scores >= scores[:, None] - 1e-5, 1)
    assert expected.min() == 1 / 1000
    np.testing.assert_allclose(rf.anomaly_pvalue(detector, x), expected, rtol=1e-4)
    assert rf.anomaly_pvalue(detector, [50, 50, 50]) == pytest.approx(1 / 1001)


@pytest.mark.parametrize("n_real", [70, 100, 130, 1000])
def test_thinning_repeats_no_row_and_keeps_the_weight(n_real):
    rng = np.random.default_rng(0)
    weights = rng.permutation((np.arange(1000) < n_real) * rng.uniform(0.5, 1.5, 1000))
    weights[weights.argmax()] = 0.3 * weights.sum()
    picked, carried = map(np.asarray, thin(jax.numpy.asarray(weights), 100))
    used = picked[carried > 0]
    assert len(set(used)) == len(used)
    assert (weights[used] > 0).all()
    assert carried.sum() == pytest.approx(weights.sum(), rel=0.05)
    if n_real <= 100:
        np.testing.assert_allclose(carried[:n_real], weights[weights > 0], rtol=1e-6)
