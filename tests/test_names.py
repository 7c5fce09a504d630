"""A model fitted on named columns matches them by name."""

import functools

import jax
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import jaxrfde as rf

KEY = jax.random.key(0)
X = np.random.default_rng(0).normal(size=(500, 3)) * [1, 10, 100]
TABLE = pd.DataFrame(X, columns=["a", "b", "c"])
SHUFFLED = TABLE[["c", "a", "b"]]
FITS = {
    "fit": rf.fit,
    "forest": functools.partial(
        rf.fit_forest, depth=6, smoothing=1.0, n_trees=3, bounds=(-500, 500)
    ),
    "destructor": rf.fit_destructor,
    "detector": functools.partial(rf.fit_detector, n_trees=3),
}
# With their default settings, `fit` and the destructor share the awkward tables' programs.
SHARED = [pytest.param("fit", marks=pytest.mark.slow), "destructor"]
UNSHARED = [pytest.param(name, marks=pytest.mark.unoptimised) for name in ("forest", "detector")]
same = np.testing.assert_array_equal


@functools.cache
def fitted(name):
    return FITS[name](KEY, TABLE)


def score(model, x):
    return (rf.anomaly_score if isinstance(model, rf.Detector) else rf.log_prob)(model, x)


@pytest.mark.parametrize("name", SHARED + UNSHARED)
def test_columns_match_in_any_order_and_after_saving_twice(name, tmp_path):
    expected = score(fitted(name), X)
    rf.save(tmp_path / "one", fitted(name))
    rf.save(tmp_path / "two", rf.load(tmp_path / "one"))
    for model in (fitted(name), rf.load(tmp_path / "two")):
        for table in (SHUFFLED, SHUFFLED.assign(note="text"), pa.table(SHUFFLED)):
            same(score(model, table), expected)
    assert score(model, SHUFFLED.iloc[7]) == pytest.approx(float(expected[7]), abs=1e-4)
    with pytest.raises(ValueError, match="x has no column 'b'"):
        score(model, TABLE.rename(columns={"b": "B"}))


def test_a_table_that_shares_no_name_matches_by_position():
    forest = fitted("forest")
    same(score(forest, pd.DataFrame(X)), score(forest, X))
    with pytest.warns(UserWarning, match="match by position"):
        same(score(forest, TABLE.add_prefix("x")), score(forest, X))


def test_names_compile_nothing(compilations):
    score(fitted("forest"), TABLE)
    with compilations() as seen:
        score(FITS["forest"](KEY, renamed := TABLE.add_prefix("x")), renamed)
    assert not seen


@pytest.mark.unoptimised
@pytest.mark.slow
def test_everything_that_a_forest_does_keeps_and_matches_names():
    forest = fitted("forest")
    twice = rf.truncate(rf.merge(forest, rf.update(forest, SHUFFLED, reset=True)), n_trees=2)
    same(score(twice, SHUFFLED), score(rf.truncate(rf.update(forest, X), n_trees=2), X))
    same(rf.loo_log_prob(forest, SHUFFLED), rf.loo_log_prob(forest, X))
    with pytest.raises(ValueError, match="differ in their columns"):
        rf.merge(forest, FITS["forest"](KEY, SHUFFLED))

    only_c = np.array([False, False, True])
    expected = rf.marginal_log_prob(forest, X, only_c)
    same(rf.marginal_log_prob(forest, SHUFFLED, only_c[[2, 0, 1]]), expected)
    mask = pd.DataFrame(np.tile(only_c, (500, 1)), columns=TABLE.columns)
    same(rf.marginal_log_prob(forest, SHUFFLED, mask), expected)
    drawn = rf.conditional_sample(KEY, forest, SHUFFLED, only_c[[2, 0, 1]])
    same(drawn, np.asarray(rf.conditional_sample(KEY, forest, X, only_c))[:, [2, 0, 1]])


@pytest.mark.slow
@pytest.mark.unoptimised
def test_validation_rows_and_compositions_match_by_name():
    fit = functools.partial(rf.fit_destructor, KEY, TABLE, n_layers=2)
    by_name, by_place = fit(validation=SHUFFLED), fit(validation=X)
    same(by_name.validation_scores, by_place.validation_scores)
    chain = rf.compose(by_name, rf.tree_destructor([1], [0.5], [0.2], 3))
    same(rf.forward(chain, SHUFFLED)[0], rf.forward(chain, X)[0])
