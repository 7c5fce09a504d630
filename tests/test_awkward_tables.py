"""Small tables on which density estimators commonly fail, each fitted with default settings."""

import functools

import jax
import numpy as np
import pytest
from scipy import stats

import jaxrfde as rf

KEY = jax.random.key(0)
N = 500  # shapes are shared between tests, since each new one is compiled
slow = functools.partial(pytest.param, marks=pytest.mark.slow)


@pytest.fixture(params=[slow(rf.fit_forest), rf.fit_destructor, rf.fit], scope="module")
def fit(request):
    return lambda x, **settings: request.param(KEY, x, **settings)


slow_for_fit = pytest.mark.parametrize(
    "fit", [slow(rf.fit_forest), rf.fit_destructor, slow(rf.fit)], indirect=True
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def score(model, rows):
    """Scores up to N rows, padded to one shape."""
    rows = np.asarray(rows, float)
    return np.asarray(rf.log_prob(model, np.resize(rows, (N, *rows.shape[1:]))))[: len(rows)]


def test_dependent_columns(fit, rng):
    x = rng.normal(size=(2 * N, 2)) @ [[1, 0, 1], [0, 1, 1]]
    model = fit(x[:N])
    on, off = score(model, x[N:]), score(model, x[N:] + np.array([0, 0, 1.5]))
    assert np.isfinite([on, off]).all()
    assert np.mean(on > off) > 0.85


@pytest.mark.parametrize("n", [1, 5])
@pytest.mark.slow
def test_fewer_rows_than_columns(fit, rng, n):
    model = fit(rng.normal(size=(n, 12)))
    new = score(model, rng.normal(size=(N, 12)))
    assert np.isfinite(new).all()
    assert np.median(new) > 12 * -3.5  # the truth is -1.4 a column


@slow_for_fit
@pytest.mark.parametrize(("scale", "shift"), [(1e-4, 0), (1e-12, 0), (1e12, 0), (60, 1.7e9)])
def test_units_and_offsets(fit, rng, scale, shift):
    x, query = rng.normal(size=(2, N, 3)) @ [[1, 0.8, 0], [0, 0.6, 0], [0, 0, 1]]
    move = lambda x: x * [scale, 1, 1] + [shift, 0, 0]
    change = score(fit(move(x)), move(query)) + np.log(scale) - score(fit(x), query)
    assert abs(change.mean()) < 0.01
    assert np.median(abs(change)) < 0.02


@slow_for_fit
def test_an_outlier_in_training(fit, rng):
    x, query = rng.normal(size=(2, N, 3))
    clean = score(fit(x), query).mean()
    for outlier in (9, 1e9):
        assert score(fit(np.r_[x[1:], [[outlier] * 3]]), query).mean() == pytest.approx(
            clean, abs=0.08
        )


def test_heavy_tails(fit, rng):
    x, query = rng.standard_cauchy(size=(2, N, 3))
    assert score(fit(x), query).mean() > stats.cauchy.logpdf(query).sum(1).mean() - 0.4


@pytest.mark.slow
def test_a_known_bound(fit, rng):
    model = fit(rng.exponential(size=2000), bounds=(0, np.inf))
    at_zero, outside = score(model, [0, -1e-6])
    assert np.exp(at_zero) == pytest.approx(1, abs=0.25)
    assert outside == -np.inf
    grid = (np.arange(N) + 0.5) / N
    assert np.mean(np.exp(score(model, grid / (1 - grid))) / (1 - grid) ** 2) == pytest.approx(
        1, abs=0.01
    )
    rows = rf.sample(KEY, model, 5000)
    assert rows.shape == (5000,)
    assert rows.min() >= 0


def test_integer_columns_spread_mass_over_a_step(fit, rng):
    x, query = rng.poisson(3, (2, N, 3))
    x[:, 1], query[:, 1] = x[:, 0] > 2, query[:, 0] > 2
    model = fit(x)
    truth = stats.poisson.logpmf(query[:, ::2], 3).sum(1).mean()
    on_values, between = (
        score(model, q).mean() for q in (query, query + rng.uniform(-0.5, 0.5, x.shape))
    )
    assert truth - 0.35 < between < truth
    assert on_values == pytest.approx(between, abs=0.25)


def test_a_column_that_is_mostly_zero(fit, rng):
    x = rng.normal(size=(N, 3))
    x[:, 0] = np.r_[np.zeros(450), rng.exponential(size=50)]
    scores = score(fit(x), x)
    assert np.isfinite(scores).all()
    assert scores[:450].mean() > scores[450:].mean() + 2
    assert scores.max() < 8


def test_a_constant_column(fit, rng):
    model = fit(np.c_[rng.normal(size=(N, 2)), np.zeros(N)])
    same, near, far = score(model, [[0, 0, 0], [0, 0, 1], [0, 0, 1e6]])
    assert np.isfinite([same, near, far]).all()
    assert same - 10 > near > far


def test_queries_far_from_the_data(fit, rng):
    model = fit(rng.uniform(size=(N, 3)))
    for direction in ([0, 1, 0], [0, -1, 0], [1, -1, 1]):
        scores = score(model, 0.5 + np.outer([0, 50, 1e6, 1e20, 3e38], direction))
        assert np.isfinite(scores).all()
        assert (np.diff(scores) < 0).all()


def test_nan_in_training(fit, rng):
    x = rng.normal(size=(N, 3))
    x[7, 2] = x[8, 0] = np.nan
    with pytest.raises(ValueError, match="row 7, column 2"):
        fit(x)


@pytest.mark.slow
def test_weights_count_and_are_left_untouched(fit, rng):
    i = np.arange(2000)
    x = rng.normal(size=2000) + np.where(i % 2, 4, -4)
    weights = np.where(i % 2, 3, 1) * (i < 400)
    x[400:] = 50
    before = x.copy(), weights.copy()
    rows = np.asarray(rf.sample(KEY, fit(x, weights=weights), 5000))
    assert np.mean(rows > 0) == pytest.approx(0.75, abs=0.05)
    assert np.mean(rows > 40) < 0.002
    np.testing.assert_array_equal(before, (x, weights))


@pytest.mark.slow
def test_rates_beside_populations_keep_their_own_scale(rng):
    """A long table of indicators has both in one column, and a row never mixes them."""
    is_rate = rng.random(600) < 0.5
    first = np.where(is_rate, rng.normal(2, 1.5, 600), rng.lognormal(15, 2, 600))
    second = np.where(is_rate, first + rng.normal(0, 0.3, 600), first * rng.normal(1.02, 0.01, 600))
    model = rf.fit(jax.random.key(0), np.c_[first, second], kinds=["number"] * 2, effort=0.3)
    drawn = np.asarray(rf.sample(jax.random.key(1), model, 4000))
    rates = drawn[drawn[:, 0] < 10]
    assert len(rates) / len(drawn) == pytest.approx(0.5, abs=0.06)
    assert (abs(rates[:, 1] - rates[:, 0]) < 1).mean() > 0.95
