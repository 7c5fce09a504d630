"""`fit` with kinds, on arrays."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrfde as rf
from jaxrfde._data.steps import round_step

KEY, N, KINDS = jax.random.key(0), 1500, (3, "integer", "number")
_rng = np.random.default_rng(0)
_label = _rng.integers(0, 3, N)
X = np.c_[
    _label,
    _rng.binomial(40, 0.2 + 0.2 * _label),
    np.where(_rng.random(N) < 0.3, 0, _rng.exponential(1 + _label)),
]
X[_rng.random(N) < 0.1, 1] = np.nan


@functools.cache
def fitted():
    return rf.fit(KEY, X, kinds=KINDS, effort=0.2)


@pytest.mark.slow
def test_mass_is_one_and_samples_follow_it():
    edges = np.r_[0, np.geomspace(1e-3, 100, 500)]
    amounts, widths = np.r_[0, (edges[1:] + edges[:-1]) / 2], np.r_[1, np.diff(edges)]
    grid = np.stack(np.meshgrid(range(3), np.r_[np.nan, 0:45], amounts, indexing="ij"), -1)
    masses = np.exp(rf.log_prob(fitted(), grid)) * widths
    assert masses.sum() == pytest.approx(1, abs=0.003)
    label, count, amount = np.asarray(rf.sample(KEY, fitted(), 40_000)).T
    cells = label, np.nan_to_num(count + 1), np.digitize(amount, [1e-30, edges[300]])
    shares = np.histogramdd(cells, [np.arange(k + 1) - 0.5 for k in (3, 46, 3)])[0] / 40_000
    expected = np.add.reduceat(masses, [0, 1, 301], 2)
    assert (abs(shares - expected) < 4.5 * np.sqrt(expected / 40_000) + 2e-4).all()
    assert (np.nan_to_num(count) % 1 == 0).all()


@pytest.mark.slow
def test_spikes_without_a_step_have_probabilities_in_any_unit():
    """A density at the spike would be huge in such small units."""
    x = np.r_[np.zeros(20), np.random.default_rng(0).exponential(1e-6, 20)]
    model = rf.fit(KEY, x, kinds=["number"], effort=0.05)
    assert np.exp(rf.log_prob(model, 0.0)) == pytest.approx(0.5, abs=0.15)


@pytest.mark.slow
def test_hidden_cells_get_valid_values():
    rows = np.tile([[np.nan, 30, 0], [0, np.nan, 1]], (500, 1))
    drawn = np.asarray(rf.conditional_sample(KEY, fitted(), rows, ~np.isnan(rows)))
    np.testing.assert_array_equal(drawn[~np.isnan(rows)], rows[~np.isnan(rows)])
    assert (drawn[::2, 0] == 2).mean() > 0.95
    assert (drawn[1::2, 1] % 1 == 0).all()
    assert drawn[1::2, 1].mean() == pytest.approx(8, abs=0.7)


@pytest.mark.slow
@pytest.mark.unoptimised
def test_odd_rows_have_finite_scores_and_gradients():
    rows = np.r_[X[:20], [[7, 3, 1], [np.nan, -5, 1], [0, 8, 1e30], [0, 8, np.nan]]].astype(
        np.float32
    )
    scores = jax.vmap(jax.value_and_grad(functools.partial(rf.log_prob, fitted())))(rows)
    assert np.isfinite(np.c_[scores]).all()
    np.testing.assert_allclose(scores[0], rf.log_prob(fitted(), rows), atol=1e-3)
    assert rf.log_prob(fitted(), [0, 8, np.inf]) == -np.inf
    assert rf.log_prob(fitted(), X[:0]).shape == (0,)


@pytest.mark.slow
@pytest.mark.unoptimised
def test_eager_jit_and_vmap_agree(x64):
    def fit(key, x):
        return rf.fit(key, x[:, 1:], given=x[:, 0], kinds=("integer", "number", 3), effort=0.02)

    bad = X.copy()
    bad[0, 0] = 3
    batched = jax.jit(jax.vmap(fit))(jnp.stack([KEY, KEY]), np.stack([X, bad]))
    score = lambda model: rf.log_prob(model, X[:, 1:], given=X[:, 0])
    scores, eager = jax.jit(jax.vmap(score))(batched), fit(KEY, X)
    assert np.mean(abs(scores[0] - score(eager)) < 1e-4) > 0.99
    assert np.isnan(scores[1]).all()


@pytest.mark.parametrize(
    ("kinds", "cell", "message"),
    [
        (KINDS[:2], 0, "kinds needs 3 entries"),
        ((3, "count", "number"), 0, r"kinds\[1\] must be"),
        ((2**17, "integer", "number"), 0, r"kinds\[0\] must be"),
        (KINDS, 3, "row 4, column 0, whose kind asks for codes from 0 to 2"),
        (("integer",) * 2 + ("number",), 0.5, "row 4, column 0, whose kind asks for whole"),
        (KINDS, np.inf, "inf at row 4, column 0"),
    ],
)
def test_bad_kinds_and_cells_are_named(kinds, cell, message):
    x = X.copy()
    x[4, 0] = cell
    with pytest.raises(ValueError, match=message):
        rf.fit(KEY, x, kinds=kinds)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_steps_are_found_however_sparse_the_values(dtype):
    x = np.random.default_rng(0).lognormal(3, 1, 200)
    for column, step in [
        (x, 0),
        (x.round(2), 0.01),
        (x.round() * 25, 25),
        ([0, 10, 20], 1),
        (x.round(1), 0.1),
    ]:
        assert round_step(np.asarray(column, dtype), False) == pytest.approx(step)
