import jax
import numpy as np
import pytest
from scipy import stats

import jaxrfde as rf

KEY = jax.random.key(0)
KINDS = [(cuts, splits) for cuts in ("midpoint", "random") for splits in ("node", "level")]


def many_boxes(depth, u, n=6000, **kind):
    def one(key):
        return rf.cell_bounds(rf.random_partition(key, depth, np.shape(u)[-1], **kind), u)

    return [np.asarray(a, float) for a in jax.vmap(one)(jax.random.split(KEY, n))]


def columns_cut(depth, u, **kind):
    """The column that each of many trees cuts at each level: `(depth, trees, rows)`."""
    widths = [np.subtract(*many_boxes(p, u, **kind)[::-1]) for p in range(depth + 1)]
    return (np.diff(widths, axis=0) < 0).argmax(-1)


def is_uniform(labels, n_labels):
    return stats.chisquare(np.bincount(labels.ravel(), minlength=n_labels)).pvalue > 1e-4


@pytest.mark.parametrize(("cuts", "splits"), KINDS)
def test_cells_tile_the_cube(cuts, splits):
    u = np.random.default_rng(0).uniform(size=(40_000, 2)).astype(np.float32)
    lo, hi = rf.cell_bounds(rf.random_partition(KEY, 3, 2, cuts=cuts, splits=splits), u)
    assert ((lo <= u) & (u < hi)).all()
    cells = np.unique(np.c_[lo, hi].astype(float), axis=0)
    assert len(cells) == 8
    assert (cells[:, 2:] - cells[:, :2]).prod(1).sum() == pytest.approx(1, abs=1e-12)


@pytest.mark.parametrize(("cuts", "splits"), KINDS)
def test_deeper_partitions_refine_shallower_ones(cuts, splits):
    u = np.r_[np.random.default_rng(0).uniform(size=(200, 5)), np.ones((1, 5)), np.zeros((1, 5))]
    outer = 0, 1
    for depth in (0, 1, 12, 32, 33, 64):
        lo, hi = rf.cell_bounds(rf.random_partition(KEY, depth, 5, cuts=cuts, splits=splits), u)
        lo, hi = np.asarray(lo, float), np.asarray(hi, float)
        assert ((outer[0] <= lo) & (lo <= u) & ((u < hi) | (hi == 1)) & (hi <= outer[1])).all()
        if cuts == "midpoint":
            np.testing.assert_array_equal((hi - lo).prod(1), 2.0**-depth)
        outer = lo, hi


def test_columns_are_uniform_and_independent_along_a_path_and_between_branches():
    drawn = columns_cut(4, np.array([[0.0] * 3, [1.0] * 3]))
    assert is_uniform(np.ravel_multi_index(drawn[:, :, 0], [3] * 4), 81)
    root_and_both_branches = [drawn[0, :, 0], *drawn[1].T, *drawn[2].T]
    assert is_uniform(np.ravel_multi_index(root_and_both_branches, [3] * 5), 243)


def test_deep_paths_cut_each_column_a_binomial_number_of_times():
    lo, hi = many_boxes(64, np.zeros(8))
    times = -np.log2(hi - lo)
    np.testing.assert_allclose(times.mean(0), 8, atol=0.15)
    np.testing.assert_allclose(times.var(0), 7, rtol=0.08)


def test_level_splits_share_one_uniform_draw():
    drawn = columns_cut(3, np.array([[0.0] * 3, [1.0] * 3]), splits="level")
    np.testing.assert_array_equal(drawn[..., 0], drawn[..., 1])
    assert is_uniform(np.ravel_multi_index(drawn[:, :, 0], [3] * 3), 27)


def test_random_cuts_are_uniform_and_independent_of_the_column():
    hi = many_boxes(1, np.zeros(3), cuts="random")[1]
    assert is_uniform(hi.argmin(1) * 20 + (hi.min(1) * 20).astype(int), 60)
    second = (
        many_boxes(2, np.zeros(1), cuts="random")[1] / many_boxes(1, np.zeros(1), cuts="random")[1]
    )
    assert stats.kstest(second.ravel(), "uniform").pvalue > 1e-4


@pytest.mark.parametrize("cuts", ["midpoint", "random"])
def test_a_path_cuts_a_column_at_most_24_times(cuts):
    u = np.random.default_rng(0).uniform(size=(100, 1))
    at = lambda depth: np.array(rf.cell_bounds(rf.random_partition(KEY, depth, 1, cuts=cuts), u))
    np.testing.assert_array_equal(at(24), at(64))
    assert (at(23) != at(24)).any()


@pytest.mark.parametrize("cuts", ["midpoint", "random"])
def test_precision_does_not_change_the_cells(cuts):
    u = np.random.default_rng(0).uniform(size=(100, 3)).astype(np.float32)
    cells = lambda: np.array(rf.cell_bounds(rf.random_partition(KEY, 40, 3, cuts=cuts), u))
    single = cells()
    with jax.enable_x64():
        np.testing.assert_array_equal(cells(), single)


def test_rows_outside_the_cube_get_nan():
    lo, _ = rf.cell_bounds(rf.random_partition(KEY, 4, 2), [[0.5, 1.5], [np.nan, 0], [0.5, 0.5]])
    np.testing.assert_array_equal(np.isnan(lo).all(1), [True, True, False])


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        ((KEY, 65, 2), {}, "depth must be between 0 and 64"),
        ((KEY, 3, 0), {}, "d must be between"),
        ((KEY, 2.5, 2), {}, "depth must be an integer"),
        ((0, 3, 2), {}, "key must be"),
        ((KEY, 3, 2), {"cuts": "middle"}, "cuts must be"),
        ((KEY, 3, 2), {"splits": "tree"}, "splits must be"),
    ],
)
def test_bad_settings_are_named(arguments, settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        rf.random_partition(*arguments, **settings)
