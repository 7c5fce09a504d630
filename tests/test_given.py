"""Conditional densities, against closed forms."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
import pytest
from numpyro import distributions, infer
from scipy import stats

import jaxrfde as rf
from jaxrfde import tables
from jaxrfde.numpyro import Density

pytestmark = pytest.mark.slow
KEY, N = jax.random.key(0), 16_000  # enough rows that chance stays well within the tolerances
FEW = 2000
_rng = np.random.default_rng(0)
X = _rng.uniform(-1, 1, (N, 2))
AT = np.array([[-0.6, 0.0], [0.0, 0.3], [0.6, -0.3]])
LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])


def fit(y, kind=None, **settings):
    kinds = kind and [kind, "number", "number"]
    return rf.fit(KEY, y, given=X, kinds=kinds, **{"effort": 0.3} | settings)


def fanning(x):
    return stats.norm(np.sin(3 * x[..., 0]), 0.3 + 0.2 * x[..., 0])


@functools.cache
def fan(rows):
    return rf.fit(KEY, fanning(X).rvs(random_state=1)[:rows], given=X[:rows], effort=0.3)


def test_noise_that_varies_with_x():
    quantiles = np.asarray(rf.quantile(fan(N), LEVELS, given=AT))
    np.testing.assert_allclose(fanning(AT[:, None]).cdf(quantiles), [LEVELS] * 3, atol=0.07)
    np.testing.assert_allclose(rf.mean(fan(N), given=AT), fanning(AT).mean(), atol=0.07)
    y = fanning(X[::-1]).rvs(random_state=2)
    assert (fanning(X[::-1]).logpdf(y) - rf.log_prob(fan(N), y, given=X[::-1])).mean() < 0.04


def test_a_small_table_is_calibrated_and_near_the_truth():
    """It takes another plan. Each quantile is noisy on so few rows, so this judges their mean."""
    model, x = fan(FEW), X[FEW:]
    quantiles = rf.quantile(model, LEVELS, given=x)
    np.testing.assert_allclose(fanning(x[:, None]).cdf(quantiles).mean(0), LEVELS, atol=0.05)
    y = fanning(x).rvs(random_state=2)
    # With the true mean and one width, this would be 0.16.
    assert (fanning(x).logpdf(y) - rf.log_prob(model, y, given=x)).mean() < 0.07


@pytest.mark.parametrize("rows", [FEW, N])
def test_mass_cdf_quantiles_mean_and_samples_agree(rows):
    model = fan(rows)
    grid, step = np.linspace(-4, 4, 8001, retstep=True)
    masses = np.exp(rf.log_prob(model, grid[:, None], given=AT)) * step
    np.testing.assert_allclose(masses.sum(0), 1, atol=0.003)
    np.testing.assert_allclose(
        rf.cdf(model, grid[::100, None], given=AT), masses.cumsum(0)[::100], atol=0.005
    )
    np.testing.assert_allclose(rf.mean(model, given=AT), grid @ masses, atol=0.005)
    quantiles = np.asarray(rf.quantile(model, LEVELS, given=AT))
    np.testing.assert_allclose(rf.cdf(model, quantiles, given=AT[:, None]), [LEVELS] * 3, atol=1e-4)
    samples = np.asarray(rf.sample(KEY, model, 5000, given=AT))
    assert samples.shape == (5000, 3)
    np.testing.assert_allclose((samples[..., None] <= quantiles).mean(0), [LEVELS] * 3, atol=0.025)


def test_queries_work_under_jit_and_vmap_and_after_saving(tmp_path):
    def ask(model, given):
        quantiles = rf.quantile(model, jnp.array([0.2, 0.8]), given=given)
        return quantiles[..., 0], rf.log_prob(model, quantiles[..., 1], given=given)

    rf.save(tmp_path / "m.npz", fan(N))
    mapped = jax.jit(jax.vmap(ask, (None, 0)))(rf.load(tmp_path / "m.npz"), AT)
    np.testing.assert_allclose(mapped, ask(fan(N), AT), atol=1e-3)


def test_two_peaks(rng):
    y = rng.choice([-1, 1], N) * (1.5 + X[:, 0]) + 0.15 * rng.normal(size=N)
    samples = np.asarray(rf.sample(KEY, fit(y), 4000, given=AT))
    np.testing.assert_allclose((samples > 0).mean(0), 0.5, atol=0.08)
    assert ((abs(abs(samples) - 1.5 - AT[:, 0]) < 0.3).mean(0) > 0.85).all()  # 0.954 in truth


def test_a_mostly_zero_target(rng):
    is_zero = lambda x: 0.84 + 0.12 * x[:, 0]
    y = np.where(rng.random(N) < is_zero(X), 0, rng.gamma(2, 150, N))
    model, rows = fit(y, "number"), X[:300]
    zeros = np.asarray(rf.cdf(model, 0.0, given=rows))
    assert abs(zeros - is_zero(rows)).mean() < 0.035
    np.testing.assert_allclose(np.exp(rf.log_prob(model, 0.0, given=rows)), zeros, atol=1e-3)
    assert rf.mean(model, given=rows).mean() == pytest.approx(48, abs=9)
    quantiles = np.asarray(rf.quantile(model, np.linspace(0, 1, 30), given=rows))
    assert (quantiles[:, :15] == 0).all()
    assert (np.diff(quantiles) >= 0).all()


def test_a_count():
    law, counts = lambda x: stats.poisson(np.exp(1 + x[..., 0])), np.arange(40.0)[:, None]
    model = fit(law(X).rvs(random_state=0), "integer")
    shares = np.exp(rf.log_prob(model, counts, given=AT))
    np.testing.assert_allclose(shares.sum(0), 1, atol=1e-3)
    assert (abs(shares - law(AT).pmf(counts)).sum(0) / 2 < 0.09).all()
    np.testing.assert_allclose(rf.cdf(model, counts + 0.7, given=AT), shares.cumsum(0), atol=1e-3)
    np.testing.assert_allclose(rf.mean(model, given=AT), (counts * shares).sum(0), atol=0.03)
    first_to_reach = (shares.cumsum(0)[..., None] < LEVELS).sum(0)
    np.testing.assert_array_equal(rf.quantile(model, LEVELS, given=AT), first_to_reach)


def test_a_category_given_a_column_with_gaps(rng):
    odds = lambda x: np.exp(2 * np.c_[x[:, 0], -x[:, 0], 0 * x[:, 0]])
    y = (np.log(odds(X)) + rng.gumbel(size=(N, 3))).argmax(1)
    frame = pd.DataFrame(
        {"x": X[:, 0], "y": np.array([*"abc"])[y], "z": np.where(X[:, 1] > 0, np.nan, 1)}
    )
    model = tables.fit(KEY, frame, target="y", effort=0.3)
    rows = pd.DataFrame({"x": AT[:, 0], "z": [1, np.nan, 1]}, index=[7, 8, 9])
    shares = tables.predict(model, rows)
    assert (list(shares), list(shares.index)) == ([*"abc"], [7, 8, 9])
    np.testing.assert_allclose(shares, odds(AT) / odds(AT).sum(1, keepdims=True), atol=0.07)
    np.testing.assert_allclose(
        np.exp(tables.log_prob(model, rows.assign(y="b"))), shares.b, atol=1e-3
    )
    drawn = tables.sample(KEY, model, 4000, where={"x": -0.6, "z": 1})
    assert list(drawn) == list(frame)
    assert (drawn.y == "b").mean() == pytest.approx(shares.b[7], abs=0.03)
    with pytest.raises(ValueError, match="column 'x' is given"):
        tables.sample(KEY, model, 1)


def test_quantiles_respect_bounds(rng):
    model = fit(rng.beta(0.6, 2 + X[:, 0]), bounds=(0, 1))
    quantiles = np.asarray(rf.quantile(model, [0, 0.001, 0.5, 1], given=AT))
    assert ((quantiles >= 0) & (quantiles <= 1)).all()
    np.testing.assert_allclose(quantiles[:, 2], stats.beta(0.6, 2 + AT[:, 0]).median(), atol=0.04)
    assert rf.log_prob(model, 1.01, given=AT[0]) == -np.inf


def test_a_bad_given_is_a_clear_error():
    forest = rf.fit_forest(KEY, X[:, 0], depth=2, n_trees=1)
    for call, message in [
        (lambda: rf.log_prob(fan(N), 0.0), "needs given"),
        (lambda: rf.sample(KEY, fan(N), 1), "needs given"),
        (lambda: rf.mean(fan(N)), "needs given"),
        (lambda: rf.cdf(fan(N), 0.0, given=X[:, :1]), r"given must have shape \(\.\.\., 2\)"),
        (lambda: rf.log_prob(fan(N), np.zeros(4), given=AT), "don't broadcast"),
        (lambda: rf.quantile(fan(N), [1.5], given=AT), "q must lie between"),
        (lambda: rf.log_prob(forest, 0.0, given=AT), "fitted without given"),
        (lambda: fit(X[:5, 0]), "equally many rows"),
        (lambda: fit(X[:, 0], validation=X), "a pair"),
        (lambda: rf.fit(KEY, X, given=np.full(N, np.nan)), "given has nan at row 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert np.isnan(rf.mean(fan(N), given=[[np.nan, 0], [np.inf, 0]])).all()


def test_every_model_of_one_column_has_quantiles(rng):
    x, truth = rng.gamma(3, size=N), stats.gamma(3)
    for model in (
        rf.fit_forest(KEY, x, n_trees=10),
        rf.fit_destructor(KEY, x, n_layers=2),
        rf.fit_destructor(KEY, x, layer=rf.layers.gaussian_mixture(0.01, components=8), n_layers=1),
        rf.fit(KEY, x, effort=0.05),
    ):
        quantiles = rf.quantile(model, LEVELS)
        np.testing.assert_allclose(truth.cdf(quantiles), LEVELS, atol=0.04)
        np.testing.assert_allclose(rf.cdf(model, quantiles), LEVELS, atol=1e-3)
        assert rf.mean(model) == pytest.approx(3, abs=0.2)


def test_a_smooth_likelihood_has_true_gradients_and_serves_nuts(rng):
    model = fit(X[:, 0] + 0.3 * rng.normal(size=N), smooth=True)
    score = jax.jit(lambda z: rf.log_prob(model, z[..., 0], given=z[..., 1:]))
    path = np.linspace([-1.0, -0.8, 0.5], [1.0, 0.3, -0.5], 2001, dtype=np.float32)
    slopes = (jax.grad(lambda z: score(z).sum())(path) * (path[1] - path[0])).sum(1)
    np.testing.assert_allclose(
        np.cumsum(slopes[1:] + slopes[:-1]) / 2, score(path)[1:] - score(path)[0], atol=0.01
    )

    def experiment():
        theta = numpyro.sample("theta", distributions.Uniform(-jnp.ones(2), 1).to_event(1))
        numpyro.sample("y", Density(model, given=theta), obs=jnp.array([0.1, 0.5, 0.2, 0.0]))

    chain = infer.MCMC(infer.NUTS(experiment), num_warmup=200, num_samples=600, progress_bar=False)
    chain.run(KEY)
    theta = chain.get_samples()["theta"][:, 0]
    np.testing.assert_allclose([theta.mean(), theta.std()], [0.2, 0.15], atol=0.05)
    assert Density(model, given=AT).sample(KEY, (4,)).shape == (4, 3)


def test_nuts_recovers_the_moments_of_a_banana(rng):
    a = rng.normal(size=4000)
    model = rf.fit(KEY, np.c_[a, a**2 / 2 + 0.4 * rng.normal(size=4000)], smooth=True, effort=0.3)
    prior = lambda: numpyro.sample("row", Density(model))
    # About one draw in ten is independent, so the chains' own error in a mean is about 0.02.
    # Side by side they take a fraction of the time of one long chain.
    sizes = {"num_chains": 100, "num_warmup": 100, "num_samples": 300}
    sampler = infer.NUTS(prior, max_tree_depth=4)  # all the chains wait for the deepest
    chain = infer.MCMC(sampler, **sizes, chain_method="vectorized", progress_bar=False)
    chain.run(KEY)
    a, b = np.asarray(chain.get_samples()["row"]).T
    # A chain may visit the model's heavy tails, where one draw would decide a spread.
    is_far = abs(a) > 4
    assert is_far.mean() < 0.005
    a, b = a[~is_far], b[~is_far]
    moments = a.mean(), a.std(), b.mean(), b.std(), (b - a**2 / 2).std()
    np.testing.assert_allclose(moments, [0, 1, 0.5, 0.66**0.5, 0.4], atol=0.1)
