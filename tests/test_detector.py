"""The detector counts exactly, finds planted anomalies, and has calibrated p-values."""

import jax
import numpy as np
import pytest

import jaxrfde as rf

pytestmark = pytest.mark.unoptimised
KEY = jax.random.key(0)
N = 1000  # shapes are shared between tests, since each new one is compiled
X, NEW = np.random.default_rng(0).normal(size=(2, N, 3)) @ [[1, 1, 0], [0, 0.1, 0], [0, 0, 1]]


def padded(ask, detector, rows):
    return np.asarray(ask(detector, np.resize(np.asarray(rows, float), (N, 3))))[: len(rows)]


def test_scores_equal_a_brute_force_count_without_the_row():
    weights = np.arange(N) % 3
    detector = rf.fit_detector(KEY, X, n_trees=2, weights=weights)
    weights = weights / weights[weights > 0].mean()  # a row and its copies are one observation
    places, outside = detector._features.place(X.astype(np.float32))
    logs = []
    for codes in np.asarray(jax.vmap(lambda cuts: cuts.codes(places))(detector._trees.cuts)):
        for shift in range(0, 32, 4):
            together = codes[:, None] >> shift == codes >> shift
            logs.append(np.log1p(together @ weights - weights))
    inside = np.asarray(outside) < 1e-6
    scores = np.asarray(rf.anomaly_score(detector, X))
    np.testing.assert_allclose(scores[inside], -np.mean(logs, 0)[inside], atol=1e-4)


def test_anomalies_among_the_training_rows_are_found():
    x = X.copy()
    x[:3] = [[1, -1, 0], [0, 0, 6], [1e9, 1e9, 1e9]]  # only their correlation shows up the first
    detector = rf.fit_detector(KEY, x)
    assert set(np.argsort(rf.anomaly_score(detector, x))[-10:].tolist()) >= {1, 2}
    assert (np.asarray(rf.anomaly_pvalue(detector, x))[1:3] < 0.01).all()
    assert padded(rf.anomaly_pvalue, rf.fit_detector(KEY, X), x[:1]) < 0.01


@pytest.mark.parametrize("tidy", [lambda x: x, np.round], ids=["continuous", "tied"])
def test_pvalues_are_calibrated(tidy):
    x, new = tidy(3 * np.random.default_rng(1).normal(size=(2, 30_000, 3)))
    detector = rf.fit_detector(KEY, x, n_trees=20)
    for rows in (new, x):
        p = np.asarray(rf.anomaly_pvalue(detector, rows))
        assert 0.005 < np.mean(p < 0.01) < 0.016
        assert np.mean(p < 0.5) == pytest.approx(0.5, abs=0.03)


def test_a_row_is_scored_alone():
    detector, batch = rf.fit_detector(KEY, X), NEW.copy()
    batch[3, 1], batch[4, 0], batch[500:] = np.nan, np.inf, 6
    scores, clean = (np.asarray(rf.anomaly_score(detector, rows)) for rows in (batch, NEW))
    np.testing.assert_array_equal(scores[3:500], [np.nan, np.inf, *clean[5:500]])
    assert rf.anomaly_score(detector, batch[-1]) == pytest.approx(scores[-1], abs=1e-5)
    assert np.isnan(rf.anomaly_pvalue(detector, batch)[3])


def test_farther_rows_are_stranger_even_along_a_constant_column():
    detector = rf.fit_detector(KEY, X * [1, 1, 0])
    for direction in ([0, 1, 0], [0, 0, -1]):
        scores = padded(rf.anomaly_score, detector, np.outer([0, 50, 1e6, 1e30], direction))
        assert np.isfinite(scores).all()
        assert (np.diff(scores) > 0).all()
    assert padded(rf.anomaly_pvalue, detector, [[0, 0, 0.01]]) < 0.01


@pytest.mark.parametrize(("scale", "shift"), [(1e-12, 0), (1e12, 0), (60, 1.7e9)])
def test_units_and_offsets_change_nothing(scale, shift):
    move = lambda x: x * [scale, 1, 1] + [shift, 0, 0]
    moved = rf.anomaly_score(rf.fit_detector(KEY, move(X)), move(NEW))
    np.testing.assert_allclose(moved, rf.anomaly_score(rf.fit_detector(KEY, X), NEW), atol=0.02)


def test_bad_rows_raise_or_under_jit_give_nan():
    x = X.astype(np.float32)
    x[7, 2] = np.nan
    with pytest.raises(ValueError, match="row 7, column 2"):
        rf.fit_detector(KEY, x)
    traced = jax.jit(rf.fit_detector)(KEY, x)
    assert np.isnan(rf.anomaly_score(traced, NEW)).all()
    with pytest.raises(TypeError, match="detector must be a jaxrfde Detector"):
        rf.anomaly_score(x, x)
