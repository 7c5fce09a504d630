"""Fitting, choosing, truncating and composing layers."""

import jax
import numpy as np
import pytest

import jaxrfde as rf
from jaxrfde import layers

pytestmark = pytest.mark.unoptimised
KEY = jax.random.key(0)
_t = np.random.default_rng(0).normal(size=(600, 2))
X, VALID = np.split(np.c_[_t[:, 0], _t[:, 0] ** 2 + 0.5 * _t[:, 1]].astype(np.float32), 2)
RECIPE = layers.boosted_tree(0.3, depth=3)


def fit(key=KEY, x=X, **settings):
    return rf.fit_destructor(key, x, **{"layer": RECIPE, "max_layers": 300} | settings)


@pytest.mark.slow
def test_the_number_of_layers_is_the_best_on_the_validation_rows():
    model = fit(validation=VALID)
    scores, best = np.asarray(model.validation_scores), int(model.n_layers)
    assert best == np.nanargmax(scores) + 1
    assert best < np.isfinite(scores).sum() <= best + RECIPE.patience < 300
    sizes = np.array([1, 2, best])
    truncated = jax.vmap(lambda k: rf.log_prob(rf.truncate(model, n_layers=k), VALID).mean())(sizes)
    np.testing.assert_allclose(truncated, scores[sizes - 1], atol=1e-4)


@pytest.mark.slow
def test_without_validation_rows_the_chosen_layers_are_fitted_to_all_rows():
    model = fit()
    assert model.n_layers == np.nanargmax(model.validation_scores) + 1
    direct = fit(n_layers=model.n_layers)
    np.testing.assert_allclose(rf.log_prob(model, VALID), rf.log_prob(direct, VALID), atol=1e-4)
    assert np.isnan(direct.validation_scores).all()


@pytest.mark.parametrize("n_layers", [pytest.param(0, marks=pytest.mark.slow), 4])
def test_truncate_equals_a_direct_fit(n_layers):
    big = fit(n_layers=20)
    small = rf.truncate(big, n_layers=n_layers)
    np.testing.assert_allclose(
        rf.log_prob(small, X), rf.log_prob(fit(n_layers=n_layers), X), atol=1e-5
    )
    size = lambda model: sum(leaf.size for leaf in jax.tree.leaves(model))
    assert size(small) < size(big) / 5


def test_compose_applies_its_parts_in_order():
    first, second = fit(n_layers=5), rf.tree_destructor([1], [0.5], [0.2], 2)
    u, first_log_det = rf.forward(first, X)
    v, second_log_det = rf.forward(second, u)
    both = rf.compose(first, second)
    np.testing.assert_allclose(rf.forward(both, X)[0], v, atol=1e-5)
    np.testing.assert_allclose(rf.log_prob(both, X), first_log_det + second_log_det, atol=1e-5)
    np.testing.assert_allclose(rf.inverse(both, v)[0], X, atol=1e-2)
    with pytest.raises(ValueError, match=r"destructor 1 must act on the unit cube"):
        rf.compose(second, first)
    assert np.isnan(jax.jit(lambda a, b: rf.log_prob(rf.compose(a, b), u))(second, first)).all()


@pytest.mark.slow
def test_vmap_over_a_strength_gives_a_grid_and_flags_a_bad_one():
    def score(rate):
        return rf.log_prob(fit(layer=layers.boosted_tree(rate, depth=3), n_layers=10), VALID).mean()

    rates = [0.05, 0.5]
    np.testing.assert_allclose(
        jax.vmap(score)(np.array([*rates, -1.0])), [*map(score, rates), np.nan], atol=1e-3
    )


def test_new_values_compile_nothing(compilations):
    other_key = jax.random.key(1)
    rf.log_prob(fit(n_layers=3), X)
    with compilations() as seen:
        rf.log_prob(fit(other_key, VALID, n_layers=200, layer=layers.boosted_tree(0.9, depth=3)), X)
    assert not seen


@pytest.mark.slow
def test_the_program_does_not_grow_with_the_layers_and_lowers_for_accelerators():
    def operations(max_layers):
        job = jax.jit(lambda x: rf.sample(KEY, fit(x=x, max_layers=max_layers), 3))
        return (
            jax.export.export(job, platforms=["cuda", "tpu"])(X).mlir_module().count("stablehlo.")
        )

    assert operations(17) == operations(10_000)


def test_weights_are_frequencies_in_a_layer():
    u, weights = (
        np.random.default_rng(0).beta(2, 5, (100, 2)).astype(np.float32),
        np.arange(100) % 3,
    )
    copies = np.repeat(u, weights, axis=0)
    weighted = jax.jit(RECIPE.fit)(KEY, u, weights, 0)
    copied = jax.jit(RECIPE.fit)(KEY, copies, np.ones(len(copies), int), 0)
    np.testing.assert_allclose(rf.log_prob(weighted, u), rf.log_prob(copied, u), atol=1e-6)


def test_misuse_is_named():
    model = fit(n_layers=3)
    bad_rows = np.where(np.arange(300)[:, None] == 7, np.nan, VALID)
    for call, message in [
        (lambda: fit(layer=layers.boosted_tree), "layer must be a recipe"),
        (lambda: fit(layer=layers.Recipe(lambda *_: None)), "must return a destructor"),
        (lambda: fit(n_layers=301), "n_layers must be between 0 and 300"),
        (lambda: fit(validation=VALID[:, :1]), r"validation must have shape \(..., 2\)"),
        (lambda: fit(validation=bad_rows), "validation has nan at row 7, column 0"),
        (lambda: rf.truncate(model, n_layers=4), "n_layers must be between 0 and 3"),
        (lambda: rf.truncate(model, depth=1), "a deep destructor has no depth"),
        (lambda: rf.forward(X, model), "destructor must be a jaxrfde Destructor"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()
