"""What every model must do, whatever is inside it."""

import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrfde as rf
from tests.marks import each

KEY = jax.random.key(0)
_rng = np.random.default_rng(0)
_t = _rng.normal(size=600)
X = np.c_[_t, 0.5 * _t**2 + 0.4 * _rng.normal(size=600)].astype(np.float32)
BOX = (-4.5, 9.0)


def deep(layer, **settings):
    return functools.partial(rf.fit_destructor, layer=layer, n_layers=2, **settings)


FITS = {
    "paper's forest": functools.partial(
        rf.fit_forest, depth=8, smoothing=0.0, bounds=BOX, n_trees=5
    ),
    "deep paper's forest": functools.partial(
        rf.fit_forest, depth=14, smoothing=0.0, bounds=BOX, n_trees=5
    ),
    "default forest": functools.partial(rf.fit_forest, n_trees=5),
    "stepped forest with random cuts": functools.partial(
        rf.fit_forest,
        depth=7,
        n_trees=5,
        cuts="random",
        resolution=[0.5, 0],
        bounds=([-4.5, -np.inf], np.inf),
    ),
    "boosted_tree": functools.partial(rf.fit_destructor, max_layers=20),
    "random_tree": deep(rf.layers.random_tree(10)),
    "density_tree": deep(rf.layers.density_tree(0.7, max_leaves=16), bounds=BOX),
    "random_linear": deep(rf.layers.random_linear(10)),
    "gaussian_mixture": deep(rf.layers.gaussian_mixture(components=4)),
    "triangular": deep(rf.layers.triangular(steps=30)),
    "fit": functools.partial(rf.fit, effort=0.06),
    "fit with kinds": functools.partial(rf.fit, kinds=["number"] * 2, effort=0.06),
    "smooth fit": functools.partial(rf.fit, smooth=True, effort=0.06),
}
each_model = each(
    FITS, slow=set(FITS) - {"paper's forest", "default forest", "boosted_tree", "fit"}
)


@functools.cache
def fitted(name):
    return FITS[name](KEY, X)


@functools.cache
def masses(name):
    """Each cell's mass in a 12 × 12 grid that reaches far into the tails, by quadrature."""
    fine = 12 * 40
    edges = np.sinh(np.linspace(-4.5, 4.5, fine + 1))
    place = np.random.default_rng(1).uniform(size=(fine, fine, 2))
    start, width = (
        np.stack(np.meshgrid(a, a, indexing="ij"), -1) for a in (edges[:-1], np.diff(edges))
    )
    density = np.exp(rf.log_prob(fitted(name), start + place * width), dtype=float)
    mass = density * width.prod(-1)
    return edges[::40], mass.reshape(12, 40, 12, 40).sum((1, 3))


@each_model
def test_mass_is_one_and_samples_follow_it(name):
    edges, mass = masses(name)
    assert mass.sum() == pytest.approx(1, abs=0.01)
    rows = np.asarray(rf.sample(KEY, fitted(name), (200, 200)))
    assert rows.shape == (200, 200, 2)
    share = np.histogram2d(*rows.reshape(-1, 2).T, [edges, edges])[0] / 40_000
    assert (abs(share - mass) <= 4.5 * np.sqrt(mass / 40_000) + 0.001).all()


@each(FITS, slow=set(FITS) - {"paper's forest", "boosted_tree"})
@pytest.mark.unoptimised
def test_eager_jit_and_vmap_agree(name, request):
    # A layer or a step learns from the last one's output, so rounding compounds: one row that
    # crosses a bin's edge changes the score of every row in the bin. A forest only counts once.
    is_sensitive = "forest" not in name
    if is_sensitive:
        request.getfixturevalue("x64")
    settings = {"effort": 0.01} if "fit" in name else {}

    def score(key, x):
        return rf.log_prob(FITS[name](key, x, **settings), x)

    other = jax.random.key(1), X[::-1] * np.float32(0.9)
    batched = jax.jit(jax.vmap(score))(jnp.stack([KEY, other[0]]), np.stack([X, other[1]]))
    for actual, expected in zip(batched, [score(KEY, X), score(*other)], strict=True):
        # Rounding may move the odd row across the edge of a cell.
        assert np.mean(abs(actual - expected) < (2e-4 if is_sensitive else 2e-3)) > 0.99


@each_model
@pytest.mark.unoptimised
def test_a_row_is_scored_alone(name):
    model, batch = fitted(name), X.copy()
    batch[3, 1], batch[4, 0] = np.nan, -np.inf
    scores, clean = np.asarray(rf.log_prob(model, batch)), np.asarray(rf.log_prob(model, X))
    assert np.isnan(scores[3]) != (name == "fit with kinds")  # to which NaN is a gap
    assert scores[4] == -np.inf
    np.testing.assert_array_equal(np.delete(scores, [3, 4]), np.delete(clean, [3, 4]))
    np.testing.assert_allclose([rf.log_prob(model, row) for row in X[:40]], clean[:40], atol=1e-4)
    assert rf.log_prob(model, X[:0]).shape == (0,)


@each_model
@pytest.mark.unoptimised
def test_saved_equals_loaded(name, tmp_path):
    rf.save(tmp_path / "m.npz", model := fitted(name))
    for copy in (rf.load(tmp_path / "m.npz"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(rf.log_prob(copy, X), rf.log_prob(model, X))


@each_model
def test_new_batch_sizes_compile_nothing(name, compilations):
    def use(n):
        return rf.log_prob(fitted(name), X[:n]), rf.sample(KEY, fitted(name), n)

    first = use(300)
    with compilations() as seen:
        later = [use(n) for n in (301, 355, 400)]
    assert not seen
    np.testing.assert_allclose(np.asarray(later[-1][1])[:300], first[1], atol=1e-5)


@each_model
def test_the_repr_is_one_short_line(name):
    model = fitted(name)
    assert repr(model).startswith(f"{type(model).__name__}(d=2, ")
    for text in map(repr, (model, jax.tree.map(lambda a: np.stack([a] * 99), model))):
        assert len(text) < 80
        assert "\n" not in text


@each_model
@pytest.mark.unoptimised
def test_gradients_are_finite(name):
    rows = np.r_[X[:50], [[0, 1e30], [-50, 0]]].astype(np.float32)
    assert np.isfinite(jax.grad(lambda x: rf.log_prob(fitted(name), x).sum())(rows)).all()
