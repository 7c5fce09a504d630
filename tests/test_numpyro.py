from pathlib import Path

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.contrib.control_flow import scan
from numpyro.distributions.transforms import biject_to
from numpyro.infer import MCMC, SA, Predictive
from numpyro.infer.util import initialize_model, log_density

import jaxrfde as rf
from jaxrfde.numpyro import Density, DestructorTransform, _Between

KEY = jax.random.key(0)
X = np.random.default_rng(0).gamma([2, 5], 1, (1000, 2))


@pytest.fixture(scope="module")
def deep():
    return rf.fit_destructor(KEY, X, n_layers=2, bounds=([0, -np.inf], np.inf))


def test_predictive_draws_have_the_shape_and_the_law(deep):
    def model():
        with numpyro.plate("rows", 3):
            numpyro.sample("x", Density(deep))

    rows = Predictive(model, num_samples=500)(KEY)["x"]
    assert rows.shape == (500, 3, 2)
    np.testing.assert_allclose(rows.mean((0, 1)), [2, 5], atol=0.25)
    assert Density(deep).support(np.array([[1, -1], [-1, 1]])).tolist() == [True, False]


@pytest.mark.slow
def test_a_sampler_without_gradients_recovers_a_prior_and_a_shift(deep):
    def model():
        numpyro.sample("x", Density(deep))
        shift = numpyro.sample("shift", dist.Normal(0, 3))
        numpyro.sample("rows", Density(deep), obs=X[:200] + (1.5 - shift) * np.array([0, 1]))

    mcmc = MCMC(
        SA(model, adapt_state_size=40), num_warmup=5000, num_samples=20_000, progress_bar=False
    )
    mcmc.run(KEY)
    assert mcmc.get_samples()["shift"].mean() == pytest.approx(1.5, abs=0.3)
    np.testing.assert_allclose(mcmc.get_samples()["x"].mean(0), [2, 5], atol=0.5)


@pytest.mark.parametrize("plate", [(), (3,)])
def test_scan_draws_and_scores_each_step(deep, plate):
    def model(rows=None):
        def step(_, row):
            with numpyro.plate_stack("rows", plate):
                return None, numpyro.sample("x", Density(deep, validate_args=True), obs=row)

        scan(step, None, rows, length=4)

    rows = numpyro.handlers.trace(numpyro.handlers.seed(model, 0)).get_trace()["x"]["value"]
    assert rows.shape == (4, *plate, 2)
    assert len(np.unique(rows)) == rows.size
    total = log_density(model, (rows,), {}, {})[0]
    np.testing.assert_allclose(total, rf.log_prob(deep, rows).sum(), 1e-5)


def test_scan_over_models_keeps_each_ones_own_density():
    fit = lambda shift: rf.fit_forest(KEY, X[:, 0] + shift, depth=3, smoothing=1.0, n_trees=1)
    forests, values = [fit(0), fit(5)], np.array([1.0, 7.5], np.float32)

    def model(values):
        step = lambda _, own: (None, numpyro.sample("x", Density(own[0]), obs=own[1]))
        scan(step, None, (jax.tree.map(lambda *a: np.stack(a), *forests), values))

    law = numpyro.handlers.trace(model).get_trace(values)["x"]["fn"]
    np.testing.assert_allclose(law.log_prob(values), [*map(rf.log_prob, forests, values)], 1e-5)
    np.testing.assert_allclose(np.median(law.sample(KEY, (999,)), 0), [1.68, 6.68], atol=0.4)
    assert law.support(values).all()


def test_validation_warns_of_a_row_out_of_bounds(deep):
    with pytest.warns(UserWarning, match="Out-of-support"):
        assert Density(deep, validate_args=True).log_prob(np.array([-1.0, 1])) == -np.inf


def test_labels_are_refused_as_a_latent_site_but_can_be_observed():
    orders = rf.load(Path(__file__).parent / "saved/format2/tables/joint.npz")
    with pytest.raises(ValueError, match="labels, counts or spikes can't be a latent site"):
        initialize_model(KEY, lambda: numpyro.sample("row", Density(orders)))
    assert Density(orders).support(np.array([1, np.nan, 3.5, 0]))


def test_the_transform_turns_uniform_rows_into_the_density(deep):
    uniform = dist.Uniform(np.zeros(2), np.ones(2)).to_event(1)
    law = dist.TransformedDistribution(uniform, DestructorTransform(deep).inv)
    np.testing.assert_allclose(
        jax.jit(lambda law: law.log_prob(X))(law), rf.log_prob(deep, X), 1e-4
    )
    np.testing.assert_allclose(law.sample(KEY, (2000,)).mean(0), [2, 5], atol=0.25)


def test_scalar_rows_in_a_box():
    law = Density(rf.fit_forest(KEY, X[:, 0], depth=3, smoothing=1.0, bounds=(0, 20), n_trees=1))
    assert law.event_shape == law.sample(KEY).shape == ()
    assert (law.support.lower_bound, law.support.upper_bound) == (0, 20)


def test_each_kind_of_bound_has_its_bijection():
    squash = biject_to(_Between(np.array([1, 1, -np.inf, -np.inf]), np.array([3, np.inf] * 2)))
    x = np.full(4, np.log(3), np.float32)
    np.testing.assert_allclose(y := squash(x), [2.5, 4, 0, np.log(3)], atol=1e-5)
    np.testing.assert_allclose(squash.inv(y), x, atol=1e-5)
    np.testing.assert_allclose(np.exp(squash.log_abs_det_jacobian(x, y)), [3 / 8, 3, 3, 1], 1e-5)


def test_the_bijection_stays_finite_far_out_and_at_zero():
    squash = biject_to(_Between(np.array([1, 1, -np.inf, -np.inf]), np.array([3, np.inf] * 2)))
    for far in (18.0, -18.0, 60.0):
        x = np.array([far, 1, 1, 0], np.float32)
        log_det = squash.log_abs_det_jacobian(x, y := squash(x))
        np.testing.assert_allclose(log_det, [np.log(2) - abs(far), 1, 1, 0], rtol=1e-5)
        assert np.isfinite(squash.inv(y)).all()
    slopes = jax.grad(lambda y: squash.inv(y).sum())(np.array([2, 3, 0, 0], np.float32))
    np.testing.assert_allclose(slopes, [2, 1 / 2, -1 / 3, 1], rtol=1e-5)


def test_equal_transforms_compare_equal(deep):
    copy, other = jax.tree.map(np.array, deep), rf.truncate(deep, n_layers=1)
    assert DestructorTransform(deep) == DestructorTransform(copy) != DestructorTransform(other)
    assert DestructorTransform(deep).inv == DestructorTransform(copy).inv
    assert biject_to(Density(deep).support) == biject_to(Density(copy).support)
    assert _Between(np.zeros(1), np.ones(1)) != _Between(np.zeros(1), np.full(1, np.inf))
