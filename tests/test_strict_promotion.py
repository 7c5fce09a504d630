"""Everything runs for someone who has turned off implicit promotion."""

import jax
import numpy as np
import pytest

import jaxrfde as rf
from tests.marks import each
from tests.test_laws import FITS, KEY, X

pytestmark = pytest.mark.unoptimised


@pytest.fixture(autouse=True)
def _strict():
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        yield


@each(FITS, slow=set(FITS) - {"paper's forest"})
def test_a_model_fits_scores_samples_and_differentiates(name, tmp_path):
    rf.save(tmp_path / "m", FITS[name](KEY, X))
    model = rf.load(tmp_path / "m")
    rows = rf.sample(KEY, model, 600)
    assert (np.asarray(rows) >= model.bounds[0].min()).all()
    total = jax.jit(lambda x: rf.log_prob(model, x).sum())
    assert np.isfinite([rf.log_prob(model, rows), jax.grad(total)(rows)[:, 0]]).all()


@pytest.mark.slow
def test_the_questions_and_the_streams():
    forest, observed = FITS["default forest"](KEY, X), np.array([True, False])
    forest = rf.truncate(rf.merge(forest, rf.update(forest, X, reset=True)), depth=5)
    tree = rf.compose(rf.tree_destructor([0], [0.5], [0.3], 2), rf.layers.rotation(np.eye(2)))
    results = [
        rf.loo_log_prob(forest, X),
        rf.conditional_log_prob(forest, X, observed),
        rf.conditional_sample(KEY, forest, X, observed),
        rf.conditional_sample(KEY, tree, [0.5, 0.5], observed, steps=4),
        rf.inverse(tree, rf.forward(tree, [0.2, 0.7])[0])[0],
        rf.anomaly_pvalue(rf.fit_detector(KEY, X, n_trees=2), X),
        rf.cell_bounds(rf.random_partition(KEY, 3, 2), [0.2, 0.7])[0],
    ]
    assert all(np.isfinite(result).all() for result in results)
