"""Each recipe gives a bijection with the right Jacobian, and each small destructor stands alone."""

import jax
import numpy as np
import pytest
from scipy import stats

import jaxrfde as rf
from jaxrfde import layers
from tests.marks import each

KEY = jax.random.key(0)
RECIPES = {
    "boosted_tree": (layers.boosted_tree(depth=3), 120),  # enough to reach its rotations
    "random_tree": (layers.random_tree(10), 30),
    "density_tree": (layers.density_tree(0.7, max_leaves=16), 15),
    "random_linear": (layers.random_linear(10), 30),
    "gaussian_mixture": (layers.gaussian_mixture(0.3, components=5), 3),
    "triangular": (layers.triangular(steps=150), 2),
}


@each(RECIPES, slow=["density_tree", "gaussian_mixture", "triangular"])
@pytest.mark.slow
@pytest.mark.unoptimised  # two kernels then round a gain differently, which no split may rest on
def test_recipes_are_bijections_that_destroy_the_data(x64, name):
    t = np.random.default_rng(0).normal(size=(1200, 3))
    x = np.c_[t[:, 0], np.abs(t[:, 0]) + 0.4 * t[:, 1], t[:, 0] + 0.7 * t[:, 2]]
    recipe, n_layers = RECIPES[name]
    model = rf.fit_destructor(KEY, x[:1000], layer=recipe, n_layers=n_layers)
    u, log_det = (np.asarray(a) for a in rf.forward(model, x))
    back, inverse_log_det = rf.inverse(model, u)
    np.testing.assert_allclose(back, x, rtol=0, atol=1e-6)
    np.testing.assert_allclose(inverse_log_det, -log_det, rtol=0, atol=1e-6)
    jacobians = jax.vmap(jax.jacfwd(lambda row: rf.forward(model, row)[0]))(x[-50:])
    np.testing.assert_allclose(np.linalg.slogdet(jacobians)[1], log_det[-50:], rtol=0, atol=1e-6)
    octants = (u[:1000] >= 0.5) @ [1, 2, 4]
    assert abs(np.bincount(octants) / 1000 - 1 / 8).max() < 0.035
    assert max(stats.kstest(column, "uniform").statistic for column in u[:1000].T) < 0.06


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "published"),
    [
        (layers.random_tree(100), -3.612),
        (layers.density_tree(0.9), -3.667),
        (layers.random_linear(100), -3.695),
    ],
    ids=["random_tree", "density_tree", "random_linear"],
)
def test_the_circles_score_as_the_authors_do(data_file, recipe, published):
    circles = np.load(data_file("reference/circles.npz"))
    models = [
        rf.fit_destructor(jax.random.key(i), circles["train"], layer=recipe) for i in range(3)
    ]
    assert np.mean([rf.log_prob(model, circles["test"]) for model in models]) > published - 0.08


U = np.random.default_rng(0).uniform(size=(50, 2))


def test_column_cdfs(x64):
    counts = np.array([[1.0, 3, 4], [5, 1, 1]])
    laws = [stats.rv_histogram((row, np.linspace(0, 1, 4)), density=False) for row in counts]
    u, log_det = rf.forward(layers.column_cdfs(counts), U)
    np.testing.assert_allclose(
        u.T, [law.cdf(column) for law, column in zip(laws, U.T, strict=True)]
    )
    np.testing.assert_allclose(log_det, laws[0].logpdf(U[:, 0]) + laws[1].logpdf(U[:, 1]))


def test_rotation(x64):
    matrix = np.array([[0.6, 0.8], [-0.8, 0.6]])
    u, log_det = rf.forward(layers.rotation(matrix), np.r_[U, [[1e-15, 0.5]]])
    np.testing.assert_allclose(u[:-1], stats.norm.cdf(stats.norm.ppf(U) @ matrix))
    np.testing.assert_array_equal(u[-1], [1e-15, 0.5])
    np.testing.assert_array_equal(log_det, 0)


def test_spherical_mixture(x64):
    weights, means, scales = np.array([0.3, 0.7]), np.array([[-1.0, 0], [1, 2]]), np.array([0.5, 2])
    mixture, z = layers.spherical_mixture(weights, means, scales), stats.norm.ppf(U)
    parts = stats.norm(means, scales[:, None])
    u, log_det = rf.forward(mixture, U)
    np.testing.assert_allclose(u[:, 0], parts.cdf(z[:, None])[:, :, 0] @ weights)
    expected = np.log(parts.pdf(z[:, None]).prod(2) @ weights) - stats.norm.logpdf(z).sum(1)
    np.testing.assert_allclose(log_det, expected)
    there_and_back = jax.jacfwd(lambda row: rf.inverse(mixture, rf.forward(mixture, row)[0])[0])
    np.testing.assert_allclose(there_and_back(U[0]), np.eye(2), atol=1e-8)


def test_wide_layers_do_not_pile_mass_on_what_rounded_to_an_end():
    wide = layers.spherical_mixture([1.0], [[0.0]], [2.0])
    np.testing.assert_array_equal(rf.log_prob(rf.compose(wide, wide), [[0.0], [1.0]]), 0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: layers.boosted_tree(learning_rate=0), r"learning_rate must be in \(0, 1\]"),
        (lambda: layers.boosted_tree(depth=13), "depth must be between 1 and 12"),
        (lambda: layers.random_tree(pseudocount=0), "pseudocount must be finite and above 0"),
        (lambda: layers.density_tree(uniform_weight=2), "uniform_weight must be in"),
        (lambda: layers.gaussian_mixture(1.0), "standard_weight must be in"),
        (lambda: layers.column_cdfs([[1, 0]]), "counts must be finite and above 0"),
        (lambda: layers.rotation([[1, 1], [0, 1]]), "matrix must be orthogonal"),
        (lambda: layers.spherical_mixture([1], [[0], [1]], [1]), "means and scales must be"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
