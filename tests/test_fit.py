"""What `fit` does beyond the laws that every model obeys."""

import jax
import numpy as np
import pytest
from scipy import stats

import jaxrfde as rf
from experiments import synthetic

KEY = jax.random.key(0)
QUICK = {"effort": 0.06}


def test_sharp_rings_come_close_to_the_truth():
    rng = np.random.default_rng(1)
    train, test = synthetic.circles(rng, 1000), synthetic.circles(rng, 5000)
    gap = synthetic.circles_log_density(test).mean() - rf.log_prob(rf.fit(KEY, train), test).mean()
    assert 0 < gap < 0.3  # the destructor paper's best is 0.38 short


def test_a_gaussian_table_loses_little_to_the_gaussian():
    law = stats.multivariate_normal(cov=[[1, 0.99], [0.99, 1]])
    train, test = law.rvs(1000, random_state=0), law.rvs(5000, random_state=1)
    assert rf.log_prob(rf.fit(KEY, train), test).mean() > law.logpdf(test).mean() - 0.03


@pytest.mark.slow
def test_progress_is_reported_and_changes_nothing():
    x, calls = np.random.default_rng(0).normal(size=(300, 1)), []
    watched = rf.fit(KEY, x, progress=lambda *call: calls.append(call), **QUICK)
    jax.effects_barrier()
    assert calls == [(done, 4) for done in range(5)]
    np.testing.assert_allclose(
        rf.log_prob(watched, x), rf.log_prob(rf.fit(KEY, x, **QUICK), x), atol=1e-4
    )


@pytest.mark.slow
def test_validation_rows_decide_the_structure_but_are_not_fitted():
    rng = np.random.default_rng(0)
    two_peaks = lambda n: rng.choice([-1, 1], n) + 0.1 * rng.normal(size=n)
    x, like_x, between = two_peaks(1000), two_peaks(300), 0.3 * rng.normal(size=300)
    sharp, broad = (rf.fit(KEY, x, validation=rows, **QUICK) for rows in (like_x, between))
    assert rf.log_prob(sharp, like_x).mean() > rf.log_prob(broad, like_x).mean() + 0.3
    assert rf.log_prob(sharp, between).mean() < rf.log_prob(broad, between).mean() < -0.8


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"effort": 0}, ValueError, "effort must be between 0.01 and 100"),
        ({"effort": "high"}, TypeError, "effort must hold real numbers"),
        ({"progress": True}, TypeError, "progress must be a function"),
        ({"validation": np.zeros((3, 5))}, ValueError, r"validation must have shape \(\.\.\., 2\)"),
        ({"validation": [[0, np.nan]]}, ValueError, "validation has nan at row 0, column 1"),
        ({"bounds": (0, 0.5)}, ValueError, "row 0, column 0, which is outside bounds"),
    ],
)
def test_bad_settings_are_named(settings, error, message):
    with pytest.raises(error, match=message):
        rf.fit(KEY, np.eye(2), **settings)


def test_effort_cannot_be_traced():
    with pytest.raises(TypeError, match="effort fixes shapes"):
        jax.jit(lambda effort: rf.fit(KEY, np.eye(2), effort=effort))(1.0)
