"""`fit` in research code: grids of its settings, going on from a model, and gradients in one."""

import functools
from pathlib import Path

import jax
import numpy as np
import optax
import pandas as pd
import pytest

import jaxrfde as rf
from jaxrfde import tables

pytestmark = pytest.mark.slow
KEY = jax.random.key(0)
KINDS = [4, "number", "number"]


def curve(n, seed, sign=1):
    """A label, a number, and a wave of the number whose phase is the label."""
    rng = np.random.default_rng(seed)
    label, a = rng.integers(4, size=n), rng.normal(size=n)
    return np.c_[label, a, sign * np.sin(2 * a + label) + 0.2 * rng.normal(size=n)]


X, TEST = curve(1650, 0), curve(8000, 1)
fit = functools.partial(rf.fit, kinds=KINDS, effort=0.3)
score = lambda model, x=TEST: float(rf.log_prob(model, x).mean())


@functools.cache
def earlier():
    return fit(KEY, X[:1500])


def test_a_grid_of_settings_is_one_vmap():
    rates, strengths = np.array([1, 1e-3, 1, -1.0]), np.array([1, 1, 100, 1.0])
    one = lambda rate, strength: fit(
        KEY, X, learning_rate=rate, regularisation=strength, smooth=True
    )
    grid = jax.vmap(one)(rates, strengths)
    found = [score(jax.tree.map(lambda a, i=i: a[i], grid)) for i in range(4)]
    singles = [score(one(*own)) for own in zip(rates[:3], strengths[:3], strict=True)]
    np.testing.assert_allclose(found[:3], singles, atol=0.02)
    assert found[0] > max(found[1:3]) + 0.3
    assert np.isnan(found[3])


def test_bad_settings_and_starts_are_refused():
    for settings, error, message in [
        ({"learning_rate": 0}, ValueError, "learning_rate must be finite and above 0"),
        ({"regularisation": -1}, ValueError, "regularisation must be finite and at least 0"),
        ({"learning_rate": [1, 2]}, ValueError, "Use vmap"),
        ({"start": "model.npz"}, TypeError, "start must be a jaxrfde Model"),
        ({"start": earlier(), "kinds": None}, ValueError, "column 0 is a category in start"),
        ({"start": earlier(), "kinds": None, "given": X[:, 0]}, ValueError, "not of 3 given 1"),
    ]:
        with pytest.raises(error, match=message):
            fit(KEY, X, **settings)


def test_going_on_keeps_what_was_learned_and_learns_what_is_new():
    idle = functools.partial(fit, jax.random.key(1), X, learning_rate=1e-6)
    assert score(idle(start=earlier())) == pytest.approx(score(earlier()), abs=0.03)
    assert score(idle()) < score(earlier()) - 0.1  # though its trees learn
    assert score(fit(KEY, X, start=earlier())) > score(fit(KEY, X)) - 0.03
    flipped, test = curve(1650, 2, -1), curve(8000, 3, -1)
    assert score(fit(KEY, flipped, start=earlier()), test) > score(earlier()) - 0.1


def test_layers_across_columns_are_carried_too(rng):
    x = rng.uniform(size=(9000, 2))
    x = x[(x * 6 // 1).sum(1) % 2 == 0]  # a chessboard
    old = rf.fit(KEY, x[:1500], effort=0.3)
    idle = rf.fit(KEY, x[:1650], effort=0.3, start=old, learning_rate=1e-6)
    assert score(idle, x[1650:]) == pytest.approx(score(old, x[1650:]), abs=0.04)


def as_frame(x, labels="bcde"):
    label = np.array([*labels])[x[:, 0].astype(int)]
    return pd.DataFrame({"label": label, "a": x[:, 1] + 1e6, "b": x[:, 2], "note": 1})


def test_a_frame_goes_on_with_new_labels_and_values_in_any_order_of_columns():
    old = tables.fit(KEY, as_frame(X[:1500]), kinds={"note": "ignore"}, effort=0.3)
    new = pd.DataFrame({"label": "a", "a": 1e6 + 20 + X[:150, 1], "b": X[:150, 2], "note": 1})
    frame = pd.concat([as_frame(X[:1500]), new]).iloc[:, ::-1]
    with pytest.warns(UserWarning, match="'extra' is left out, since start lacks it") as caught:
        model = tables.fit(KEY, frame.assign(extra=1), start=old, effort=0.01)
    assert len(caught) == 1  # the note is still ignored
    before, after = (tables.log_prob(own, as_frame(TEST)).mean() for own in (old, model))
    assert after > before + np.log(1500 / 1650) - 0.25
    drawn = tables.sample(KEY, model, 4000)
    assert list(drawn) == ["b", "a", "label"]
    assert (drawn.label == "a").mean() == pytest.approx(150 / 1650, abs=0.03)
    assert (drawn.a > 1e6 + 10).mean() == pytest.approx(150 / 1650, abs=0.03)
    frame = frame.drop(columns="note")
    with pytest.raises(ValueError, match="has no column 'b'"):
        tables.fit(KEY, frame.drop(columns="b"), start=old)
    with pytest.raises(ValueError, match="'a' is a number or a time in start, and left out now"):
        tables.fit(KEY, frame, start=old, kinds={"a": "ignore"})
    with pytest.raises(TypeError, match="fitted on an array"):
        tables.fit(KEY, frame, start=earlier())


@pytest.mark.unoptimised
@pytest.mark.parametrize("kinds", [KINDS, None])
def test_the_gradient_in_every_leaf_is_finite(kinds):
    model = earlier() if kinds else rf.fit(KEY, X[:1500, 1:], effort=0.01)
    x = np.vstack([TEST[:50], [[0, 40, -40]], [[0, np.nan, 0]] if kinds else TEST[:1]])
    loss = lambda own: rf.log_prob(own, x[:, -own.row_shape[0] :]).mean()
    gradient = jax.jit(jax.grad(loss, allow_int=True))(model)
    leaves = jax.tree.leaves_with_path(gradient)
    floats = {jax.tree_util.keystr(path): a for path, a in leaves if a.dtype != jax.dtypes.float0}
    assert not [name for name, a in floats.items() if not np.isfinite(a).all()]
    assert all(np.any(own) for own in gradient.networks)


@pytest.mark.unoptimised
def test_optax_fine_tunes_a_model_that_stays_normalised():
    model, x = fit(KEY, X[:1500, 1:], kinds=KINDS[1:], smooth=True), X[:256, 1:] / 2
    optimiser = optax.adam(0.003)
    loss = lambda networks: -rf.log_prob(model.with_networks(networks), x).mean()
    networks, gradient = model.networks, jax.jit(jax.grad(loss))
    state = optimiser.init(networks)
    for _ in range(40):
        updates, state = optimiser.update(gradient(networks), state)
        networks = optax.apply_updates(networks, updates)
    tuned = model.with_networks(networks)
    assert score(tuned, TEST[:, 1:] / 2) > score(model, TEST[:, 1:] / 2) + 0.3
    grid = np.stack(np.meshgrid(*[np.linspace(-6, 6, 301)] * 2), -1)
    assert np.exp(rf.log_prob(tuned, grid)).sum() * 0.04**2 == pytest.approx(1, abs=0.01)
    with pytest.raises(ValueError, match="networks must be a list of arrays with the shapes"):
        model.with_networks([networks[0][0]])


def test_a_saved_model_of_groups_goes_on_and_one_of_version_0_1_is_refused(tmp_path):
    frame = as_frame(X).drop(columns="note").assign(id=np.arange(len(X)) // 3)
    rf.save(tmp_path / "m.npz", tables.fit(KEY, frame[:1500], group="id", effort=0.1))
    old, test = rf.load(tmp_path / "m.npz"), as_frame(TEST[:3000]).assign(id=np.arange(3000) // 3)
    model = tables.fit(KEY, frame, start=old, effort=0.01)
    assert tables.log_prob(model, test).mean() > tables.log_prob(old, test).mean() - 0.05
    assert (tables.sample(KEY, model, 50).groupby("id").size() == 3).all()
    with pytest.raises(ValueError, match="start was fitted with group='id' and order=None"):
        tables.fit(KEY, frame, start=old, order="a")
    with pytest.raises(TypeError, match="start must be an Ensemble"):
        rf.fit(KEY, X[:, 1:], start=rf.load(Path(__file__).parent / "saved/format2/fit.npz"))
