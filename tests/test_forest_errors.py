import jax
import numpy as np
import pytest

import jaxrfde as rf

KEY = jax.random.key(0)
X = np.random.default_rng(0).uniform(size=(20, 3)).astype(np.float32)
SMALL = {"depth": 3, "smoothing": 0.0, "bounds": (0, 1), "n_trees": 2}


def with_cell(value):
    x = X.astype(float)
    x[7, 2] = x[9, 0] = value
    return x


@pytest.mark.parametrize(
    ("x", "settings", "message"),
    [
        (X[None], {}, r"x must have shape \(n, d\)"),
        (X[:0], {}, "not be empty"),
        (X.astype(complex), {}, "x must hold real numbers"),
        ([["a", "b"]], {}, "x must hold real numbers"),
        ([[1, 2], [3]], {}, "x must be a rectangular array"),
        (with_cell(np.inf), {}, "inf at row 7, column 2"),
        (np.ma.masked_equal(with_cell(-9), -9), {}, "nan at row 7, column 2"),
        (with_cell(1e300), {}, "row 7, column 2, which is too large for float32"),
        (with_cell(1.5), {"bounds": (0, 1)}, r"row 7, column 2, which is outside bounds \[0, 1\]"),
        (X.astype(float) * 1e-50, {}, "column 0 of x varies by about .* rescale it"),
        (X, {"bounds": (0, [1, 0, 1])}, "lo < hi; column 1"),
        (X, {"bounds": (0, np.nan)}, "lo < hi"),
        (X, {"bounds": (0, 1e300)}, "bounds must be infinite or within"),
        (X, {"bounds": 1}, "bounds must be a pair"),
        (X, {"bounds": (0, [1, 1])}, r"bounds must be a scalar or have shape \(3,\)"),
        (X, {"weights": np.arange(20) - 1}, "not negative; row 0"),
        (X, {"weights": np.zeros(20)}, "weights are all 0"),
        (X, {"weights": np.ones(3)}, r"weights must have shape \(20,\)"),
        (X, {"weights": np.full(20, 2**27)}, "int32 counts hold at most 2147483647"),
        (X, {"depth": 65}, "depth must be between 0 and 64"),
        (X, {"depth": 4.0}, "depth must be an integer"),
        (X, {"depth": 9, "max_depth": 8}, "depth must be at most max_depth"),
        (X, {"n_trees": 0}, "n_trees must be between"),
        (X, {"smoothing": -1}, "smoothing must be finite and at least 0"),
        (X, {"smoothing": [1, 2]}, "smoothing must be one number"),
        (X, {"resolution": -1}, "resolution must be finite and at least 0"),
        (X, {"cuts": "median"}, "cuts must be"),
        (X, SMALL | {"depth": 30, "capacity": 5}, "more occupied cells than capacity"),
    ],
)
def test_bad_input_names_its_cause(x, settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        rf.fit_forest(KEY, x, **settings)


def test_concrete_rows_are_checked_inside_jit():
    with pytest.raises(ValueError, match="row 7, column 2"):
        jax.jit(lambda key: rf.fit_forest(key, with_cell(np.nan)))(KEY)


def test_what_fixes_a_shape_cannot_be_traced():
    with pytest.raises(ValueError, match="a traced depth needs max_depth"):
        jax.jit(lambda depth: rf.fit_forest(KEY, X, depth=depth))(3)
    with pytest.raises(TypeError, match="n_trees fixes a shape"):
        jax.jit(lambda n: rf.fit_forest(KEY, X, n_trees=n))(3)


def test_traced_bad_input_gives_nan():
    @jax.jit
    def use(x, weights, depth, smoothing, n_trees):
        settings = SMALL | {"depth": depth, "smoothing": smoothing, "max_depth": 4}
        forest = rf.truncate(rf.fit_forest(KEY, x, weights=weights, **settings), n_trees=n_trees)
        return rf.log_prob(forest, X), rf.sample(KEY, forest, 2)

    good = {"x": X, "weights": np.ones(20, int), "depth": 3, "smoothing": 0.5, "n_trees": 2}
    assert all(np.isfinite(result).all() for result in use(**good))
    for name, value in [
        ("x", with_cell(np.nan)),
        ("x", with_cell(2.0)),
        ("weights", np.arange(20) - 1),
        ("weights", np.zeros(20, int)),
        ("weights", np.full(20, 2**27)),
        ("weights", np.full(20, 2**28)),
        ("depth", 5),
        ("depth", -1),
        ("smoothing", -0.5),
        ("n_trees", 3),
    ]:
        assert all(np.isnan(result).all() for result in use(**good | {name: value})), (name, value)


def test_misuse_of_a_fitted_forest():
    forest = rf.fit_forest(KEY, X, **SMALL)
    batch = jax.tree.map(lambda a: np.stack([a, a]), forest)
    for call, message in [
        (lambda: rf.log_prob(forest, X[:, :2]), r"x must have shape \(..., 3\)"),
        (lambda: rf.log_prob(X, forest), "model must be a jaxrfde Model"),
        (lambda: rf.log_prob(batch, X), "batch of models"),
        (lambda: rf.sample(forest, KEY, 3), "key must be"),
        (lambda: rf.sample(KEY, forest, -1), "n must be between"),
        (lambda: rf.truncate(forest, depth=4), "depth must be between 0 and 3"),
        (lambda: rf.truncate(forest, n_trees=3), "n_trees must be between 1 and 2"),
        (lambda: rf.cell_bounds(forest.partitions, X), "stack of partitions"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()
