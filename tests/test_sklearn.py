import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from jaxrfde._chains import entry
from jaxrfde.sklearn import (
    DensityEstimator,
    DestructorDensity,
    DistributionRegressor,
    ForestDensity,
    Imputer,
    OutlierDetector,
)

LAW = stats.multivariate_normal(cov=[[1, 0.8], [0.8, 1]])
X, NEW = LAW.rvs((2, 250), random_state=0)
WEIGHTS_ARE_COPIES = "check_sample_weight_equivalence_on_dense_data"
EXPECTED_FAILURES = {
    OutlierDetector: {WEIGHTS_ARE_COPIES: "it asks for 1e-7, and float32 sums differ by more"},
}


@pytest.fixture
def few_inputs(monkeypatch):
    """The checks fit tables of 1 to 30 columns, whose networks then share their programs."""
    make_plan = entry.make_plan

    def narrowed(*arguments):
        plan = make_plan(*arguments)
        return plan._replace(sizes=plan.sizes._replace(inputs=64))

    monkeypatch.setattr(entry, "make_plan", narrowed)


@pytest.mark.slow
@pytest.mark.parametrize(
    "estimator",
    [
        DensityEstimator(effort=0.01),
        ForestDensity(n_trees=3),
        DestructorDensity(max_layers=5),
        OutlierDetector(),
        DistributionRegressor(effort=0.01),
        Imputer(effort=0.01),
    ],
    ids=repr,
)
@pytest.mark.unoptimised
def test_check_estimator(estimator, few_inputs):
    expected = EXPECTED_FAILURES.get(type(estimator), {})
    results = check_estimator(
        estimator, expected_failed_checks=expected, on_fail=None, on_skip=None
    )
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
    assert {r["check_name"] for r in results if r["status"] == "xfail"} == set(expected)


@pytest.mark.slow
def test_a_density_scores_and_samples_a_column_of_timestamps():
    move = lambda x: x * [60, 1] + [1.7e9, 0]
    estimator = DensityEstimator(effort=0.01, random_state=0).fit(move(X))
    truth = LAW.logpdf(NEW).mean() - np.log(60)
    assert estimator.score(move(NEW)) / len(NEW) == pytest.approx(truth, abs=0.15)
    rows = estimator.sample(200, random_state=0)
    assert len(np.unique(rows[:, 0])) == 200
    assert np.corrcoef(rows.T)[0, 1] == pytest.approx(0.8, abs=0.1)


@pytest.mark.unoptimised
def test_a_search_over_a_pipeline_finds_the_better_setting_and_survives_joblib(tmp_path):
    pipeline = make_pipeline(StandardScaler(), ForestDensity(depth=6, random_state=0))
    search = GridSearchCV(pipeline, {"forestdensity__smoothing": [1e4, 1.0]}, cv=2).fit(X)
    assert search.best_params_ == {"forestdensity__smoothing": 1.0}
    joblib.dump(search, tmp_path / "m")
    assert joblib.load(tmp_path / "m").score(NEW) == search.score(NEW)


@pytest.mark.unoptimised
def test_a_destructor_transforms_and_keeps_its_column_names():
    table = pd.DataFrame(X, columns=["a", "b"])
    estimator = DestructorDensity(n_layers=5, random_state=0).set_output(transform="pandas")
    u = estimator.fit_transform(table)
    assert list(u) == ["a", "b"]
    assert stats.kstest(u["b"], "uniform").statistic < 0.1
    np.testing.assert_allclose(estimator.inverse_transform(u), X, atol=0.01)
    with pytest.raises(ValueError, match="same order"):
        estimator.transform(table[["b", "a"]])


@pytest.mark.unoptimised
def test_the_detector_flags_its_share_and_the_strange_row():
    detector = OutlierDetector(contamination=0.1, random_state=0)
    assert (detector.fit_predict(X) == -1).sum() == 25
    assert detector.predict([[0, 0], [2, -2]]).tolist() == [1, -1]


@pytest.mark.slow
def test_the_regressor_finds_the_conditional_law():
    regressor = DistributionRegressor(effort=0.1, random_state=0).fit(X[:, :1], X[:, 1])
    truth = stats.norm(0.8 * NEW[:, :1], 0.6)
    assert abs(regressor.predict(NEW[:, :1]) - truth.mean()[:, 0]).mean() < 0.12
    assert (
        abs(regressor.predict_quantiles(NEW[:, :1], [0.1, 0.9]) - truth.ppf([0.1, 0.9])).mean()
        < 0.2
    )
    assert regressor.log_prob(NEW[:, :1], NEW[:, 1]).mean() > truth.logpdf(NEW[:, 1:]).mean() - 0.1


@pytest.mark.slow
def test_a_regressor_takes_shuffled_weights_for_repeats(rng):
    x, y = np.where(rng.random((15, 2)) < 0.2, np.nan, X[:15]), NEW[:15, 0]
    weights, order = rng.integers(0, 5, 15), rng.permutation(15)
    predict = lambda *data: DistributionRegressor(effort=0.01, random_state=0).fit(*data).predict(x)
    np.testing.assert_array_equal(
        predict(x[order], y[order], weights[order]),
        predict(x.repeat(weights, 0), y.repeat(weights)),
    )


def test_a_regressor_names_a_bad_row_by_its_own_number():
    with pytest.raises(ValueError, match="at row 1, column 0"):
        DistributionRegressor(kinds=[2]).fit([[0], [5], [1]], [1.0, 9.0, 2.0])
