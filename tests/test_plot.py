from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest

import jaxrfde as rf
from jaxrfde import plot
from tests.saved.make import KEY, X

pytestmark = pytest.mark.unoptimised
SAVED = Path(__file__).parent / "saved" / "format1"


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def test_a_density_is_drawn_the_right_way_round():
    tree = rf.tree_destructor([0], [0.5], [0.9], 2)
    image = plot.density(tree, limits=(0, 1)).collections[0].get_array()
    np.testing.assert_allclose([image[-1, 0], image[0, -1]], [1.8, 0.2], 1e-5)
    x, y = plot.density(rf.layers.column_cdfs([[1, 3]])).lines[0].get_data()
    assert np.trapezoid(y, x) == pytest.approx(1, abs=0.01)


def test_a_partition_shows_every_cell():
    cells = plot.partition(rf.random_partition(KEY, 7, 2, cuts="random")).collections[0].get_paths()
    assert len(cells) == 2**7
    assert sum(np.prod(cell.get_extents().size) for cell in cells) == pytest.approx(1)


def test_a_corner_plot_keeps_names_as_text():
    axes = plot.corner(X, X + 1, names=["$a", r"$\nonsense$"])
    axes[0, 0].figure.canvas.draw()
    np.testing.assert_array_equal(axes[1, 0].lines[0].get_xydata(), X)
    np.testing.assert_array_equal(axes[0, 1].lines[0].get_xydata(), X[:, ::-1] + 1)


@pytest.mark.slow
def test_layers_and_likelihood_end_at_the_whole_model():
    deep, forest = rf.load(SAVED / "float64.npz"), rf.load(SAVED / "dense.npz")
    last = plot.layers(deep, X)[-1].collections[0].get_offsets()
    np.testing.assert_allclose(last, rf.forward(deep, X)[0], atol=1e-5)
    for model, size in [(deep, 3), (forest, 4)]:
        ax = plt.subplots()[1]
        assert plot.likelihood(model, X, ax=ax) is ax
        expected = size, jax.device_get(rf.log_prob(model, X)).mean()
        np.testing.assert_allclose(ax.lines[0].get_xydata()[-1], expected, 1e-5)
