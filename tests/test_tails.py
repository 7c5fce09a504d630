"""Beyond the training range, and at a column's ends."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxrfde as rf
from jaxrfde import tables
from tests.test_tables import KEY, N, fit

pytestmark = pytest.mark.slow
T, LATER = np.arange(600), np.arange(600, 900)


def check_forecast(quantiles, truth):
    """`quantiles` gives the 90% interval at some times, and `truth` is the law at later ones."""
    inside, (lo, hi) = np.diff(quantiles(T)), quantiles(LATER).T
    assert (truth.cdf(hi) - truth.cdf(lo)).mean() > 0.8
    assert (hi - lo).min() > 0.95 * inside[-10:].min()
    assert np.median(inside) < np.median(hi - lo) < 3 * np.median(inside)


@pytest.mark.parametrize(("seed", "start", "slope"), [(0, 1000, 1), (1, 300, 0.6), (2, 1000, -1)])
def test_intervals_follow_a_trend_past_the_range_and_widen(seed, start, slope):
    """The second line stays above t throughout training, and then crosses it."""
    law = lambda t: stats.norm(start + slope * t, 5)
    model = rf.fit(KEY, law(T).rvs(random_state=seed), given=T, effort=0.3)
    check_forecast(lambda t: np.asarray(rf.quantile(model, [0.05, 0.95], given=t)), law(LATER))
    earlier = np.asarray(rf.quantile(model, [0.05, 0.95], given=-300))
    assert earlier[0] < law(-300).mean() < earlier[1]


def test_a_forecast_of_whole_numbers_by_date_is_still_a_distribution():
    law, dates = lambda t: stats.norm(100 + t, 5), lambda t: pd.to_datetime(19_000 + t, unit="D")
    frame = pd.DataFrame({"day": dates(T), "sold": law(T).rvs(random_state=0).round()})
    model = fit(frame, target="sold")
    ask = lambda t: tables.predict(model, pd.DataFrame({"day": dates(t)}), quantiles=[0.05, 0.95])
    check_forecast(lambda t: ask(t).to_numpy()[:, 1:] + [-0.5, 0.5], law(LATER))
    grid = pd.DataFrame({"day": dates(850), "sold": np.arange(2000)})
    shares = np.exp(tables.log_prob(model, grid))
    assert shares.sum() == pytest.approx(1, abs=2e-3)
    drawn = tables.sample(KEY, model, 5000, where={"day": dates(850)}).sold
    np.testing.assert_allclose(
        np.bincount(drawn.astype(int), minlength=2000).cumsum() / 5000, shares.cumsum(), atol=0.025
    )


def test_a_model_of_all_the_columns_forecasts_too(rng):
    law = lambda t: stats.norm(100 + t, 5)
    model = fit(pd.DataFrame({"t": T, "y": law(T).rvs(random_state=0), "a": rng.normal(size=600)}))
    ask = lambda t: tables.predict(
        model, pd.DataFrame({"t": t, "a": 0}), "y", quantiles=[0.05, 0.95]
    )
    check_forecast(lambda t: ask(t).to_numpy()[:, 1:], law(LATER))
    drawn = tables.sample(KEY, model, 500, where={"t": 850})
    assert (abs(drawn.y - 950) < 50).mean() > 0.95
    assert tables.probability(KEY, model, {"y": slice(900, 1000)}, where={"t": 850}) > 0.95


def test_a_falling_forecast_stops_at_zero_and_has_finite_gradients(rng):
    model = rf.fit(KEY, 700 - T + 5 * rng.normal(size=600), given=T, effort=0.3)
    quantiles = np.asarray(rf.quantile(model, [0, 0.5], given=np.array([650, 900, 1e9])))
    assert (quantiles >= 0).all()
    np.testing.assert_allclose(quantiles[:2, 1], [50, 0], atol=15)
    slopes = jax.vmap(jax.grad(lambda t: rf.log_prob(model, 50.0, given=t)))
    assert np.isfinite(slopes(np.float32([300, 650, 1e9]))).all()


def test_sentinels_stand_alone_and_heavy_tails_are_kept(rng):
    coded = lambda values, code, share: np.where(rng.random(N) < share, code, values)
    frame = pd.DataFrame(
        {
            "exact": coded(rng.normal(20, 3, N), -999, 0.1),
            "rounded": coded(coded(rng.normal(20, 3, N).round(1), -999, 0.1), 9999, 0.01),
            "age": coded(rng.integers(18, 80, N), -1, 0.006),
            "heavy": 1 + rng.pareto(1.5, N),
        }
    )
    samples = tables.sample(KEY, fit(frame), 50_000)
    for name in ("exact", "rounded"):
        is_code = samples[name].isin([-999, 9999])
        assert is_code.mean() == pytest.approx(frame[name].isin([-999, 9999]).mean(), abs=0.02)
        assert (~is_code & (abs(samples[name] - 20) > 15)).mean() < 0.001
    assert samples.age.min() == -1
    assert samples.age.between(0, 17).mean() < 0.001
    for level in (0.99, 0.998):
        assert samples.heavy.quantile(level) == pytest.approx(frame.heavy.quantile(level), rel=0.35)
