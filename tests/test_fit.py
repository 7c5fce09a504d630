"""What `fit` does beyond the laws that every model obeys."""

import dataclasses
import functools
import signal
import threading

import jax
import numpy as np
import pytest
from scipy import stats

import jaxrfde as rf
from experiments import synthetic
from experiments.timings import curved_table

KEY = jax.random.key(0)
QUICK = {"effort": 0.06}
triangular_layer = functools.partial(
    rf.fit_destructor, layer=rf.layers.triangular(steps=50), n_layers=1
)


def test_sharp_rings_come_close_to_the_truth():
    rng = np.random.default_rng(1)
    train, test = synthetic.circles(rng, 1000), synthetic.circles(rng, 5000)
    gap = synthetic.circles_log_density(test).mean() - rf.log_prob(rf.fit(KEY, train), test).mean()
    assert 0 < gap < 0.3  # the destructor paper's best is 0.38 short


def test_a_gaussian_table_loses_little_to_the_gaussian():
    law = stats.multivariate_normal(cov=[[1, 0.99], [0.99, 1]])
    train, test = law.rvs(1000, random_state=0), law.rvs(5000, random_state=1)
    assert rf.log_prob(rf.fit(KEY, train), test).mean() > law.logpdf(test).mean() - 0.03


def test_progress_counts_every_column_and_changes_nothing():
    x, calls = curved_table(300, 3), []
    watched = rf.fit(KEY, x, progress=lambda *call: calls.append(call), **QUICK)
    assert calls == [(done, 14) for done in range(15)]  # 2 × (3 networks, 3 sets of trees, layers)
    jax.tree.map(np.testing.assert_array_equal, watched, rf.fit(KEY, x, **QUICK))


@pytest.mark.slow
def test_an_interrupt_stops_the_work(request):
    calls, old = (
        [],
        signal.signal(signal.SIGINT, signal.default_int_handler),
    )  # a shell may ignore it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, old))

    def interrupt(done, total):
        calls.append(done)
        if done == 1:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        rf.fit(KEY, curved_table(2000, 8), progress=interrupt)
    assert calls[-1] < 9  # of 136, so not even one member


@pytest.mark.slow
def test_another_table_compiles_nothing(compilations):
    def use(n, d):
        model = rf.fit(KEY, x := curved_table(n, d), effort=0.25)
        assert model._chains.across is not None
        return rf.log_prob(model, x), rf.sample(KEY, model, 2 * n)

    use(2000, 8)
    with compilations() as seen:
        use(1300, 6)
    assert not seen


@pytest.mark.slow
def test_the_driver_agrees_with_one_program(monkeypatch):
    """With enough layers across columns to include rotations."""
    monkeypatch.setattr("jaxrfde._chains.across.PATIENCE", 120)
    model = rf.fit(KEY, x := synthetic.circles(np.random.default_rng(0), 2000), effort=0.25)
    trees = model._chains.across
    trees = dataclasses.replace(trees, _n_layers=np.full_like(trees._n_layers, 110))
    assert trees._layers._turn._angle[:, :110].any()
    model = dataclasses.replace(model, _chains=dataclasses.replace(model._chains, across=trees))
    use = lambda model: (rf.log_prob(model, x), rf.sample(KEY, model, 2000))
    for parts, whole in zip(use(model), jax.jit(use)(model), strict=True):
        assert np.mean(abs(parts - whole) < 1e-3) > 0.99


def test_a_file_holds_only_the_layers_in_use(tmp_path):
    rf.save(tmp_path / "m.npz", model := rf.fit(KEY, curved_table(300, 3), **QUICK))
    with np.load(tmp_path / "m.npz") as arrays:
        stored = len(arrays["model.members.across.layers.feature"])
    assert stored == model._chains.across._n_layers.sum() < 100


@pytest.mark.parametrize("seed", [0, *(pytest.param(k, marks=pytest.mark.slow) for k in (1, 2, 3))])
def test_samples_of_a_skewed_column_stay_near_it(seed):
    z = np.random.default_rng(0).normal(size=(4000, 3))[2000:] @ [
        [1, 0.8, 0],
        [0, 0.6, 0],
        [0, 0, 1],
    ]
    x = np.c_[np.exp(2 * z[:, 0]), np.exp(z[:, 1]), z[:, 2] > 1]
    model = rf.fit(jax.random.key(seed), x)
    rows = np.asarray(rf.sample(jax.random.key(seed), model, 200_000))
    assert (abs(rows).max(0) < 1000 * x.max(0)).all()
    assert rows[:, 0].mean() == pytest.approx(np.exp(2), rel=0.4)
    for sign in (1, -1):
        scores = rf.log_prob(model, np.c_[sign * np.logspace(4, 38, 18), np.ones(18), np.zeros(18)])
        assert np.isfinite(scores).all()
        assert (np.diff(scores) < 0).all()


@pytest.mark.slow
@pytest.mark.parametrize("fit", [functools.partial(rf.fit, effort=0.25), triangular_layer])
def test_past_32_columns_each_takes_the_parents_that_matter(fit):
    x = np.random.default_rng(0).normal(size=(4000, 40))
    x[:, 20:] = x[:, :20] + 0.2 * x[:, 20:]
    truth = 40 * stats.norm.entropy() + 20 * np.log(0.2)
    model = fit(KEY, x[:2000])
    assert -truth - 2 < rf.log_prob(model, x[2000:]).mean() < -truth + 0.3
    rows = np.asarray(rf.sample(KEY, model, 1000))
    spreads = stats.median_abs_deviation(rows[:, 20:] - rows[:, :20], scale="normal")
    np.testing.assert_allclose(spreads, 0.2, rtol=0.3)


@pytest.mark.slow
def test_validation_rows_decide_the_structure_but_are_not_fitted():
    rng = np.random.default_rng(0)
    t = rng.normal(size=(1600, 2))
    x, like_x, shuffled = np.split(np.c_[t[:, 0], abs(t[:, 0]) + 0.1 * t[:, 1]], [1000, 1300])
    shuffled[:, 1] = rng.permutation(shuffled[:, 1])
    sharp, broad = (rf.fit(KEY, x, validation=rows, **QUICK) for rows in (like_x, shuffled))
    assert rf.log_prob(sharp, like_x).mean() > rf.log_prob(broad, like_x).mean() + 0.3
    assert rf.log_prob(sharp, shuffled).mean() < rf.log_prob(broad, shuffled).mean() - 0.3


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
