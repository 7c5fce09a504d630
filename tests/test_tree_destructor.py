import jax
import numpy as np
import pytest

import jaxrfde as rf

pytestmark = pytest.mark.unoptimised


def random_tree(rng, depth, d):
    """Heap arrays of a tree in which some branches stop early."""
    size = 2**depth - 1
    feature, threshold, left_prob = np.full(size, -1), np.full(size, np.nan), np.full(size, np.nan)

    def grow(node, lo, hi):
        if node >= size or (node and rng.uniform() < 0.15):
            return
        j = feature[node] = rng.integers(d)
        t = threshold[node] = lo[j] + (hi[j] - lo[j]) * rng.uniform(0.1, 0.9)
        left_prob[node] = rng.uniform(0.1, 0.9)
        grow(2 * node + 1, lo, np.where(np.arange(d) == j, t, hi))
        grow(2 * node + 2, np.where(np.arange(d) == j, t, lo), hi)

    grow(0, np.zeros(d), np.ones(d))
    return feature, threshold, left_prob


def recursion(tree, x, lo, hi, node=0):
    """Equations 9 to 11, literally: the subtree moves the row, and then this node does."""
    feature, threshold, left_prob = tree
    if node >= len(feature) or feature[node] < 0:
        return x.copy(), 0.0
    j, t, p = feature[node], threshold[node], left_prob[node]
    a, b, is_j = lo[j], hi[j], np.arange(len(x)) == j
    t_out = (b - a) * p + a
    if x[j] < t:
        y, log_det = recursion(tree, x, lo, np.where(is_j, t, hi), 2 * node + 1)
        y[j] = (t_out - a) / (t - a) * (y[j] - a) + a
        return y, log_det + np.log((t_out - a) / (t - a))
    y, log_det = recursion(tree, x, np.where(is_j, t, lo), hi, 2 * node + 2)
    y[j] = (b - t_out) / (b - t) * (y[j] - t) + t_out
    return y, log_det + np.log((b - t_out) / (b - t))


@pytest.mark.parametrize("case", range(4))
@pytest.mark.slow
def test_matches_the_authors_code(x64, data_file, case):
    saved = np.load(data_file("reference/tree_destructor.npz"))
    get = lambda name: saved[f"case{case}_{name}"]
    tree = rf.tree_destructor(get("feature"), get("threshold"), get("left_prob"), get("x").shape[1])
    for actual, expected in [
        (rf.forward(tree, get("x"))[0], "transform"),
        (rf.log_prob(tree, get("x")), "log_density"),
        (rf.inverse(tree, get("x"))[0], "inverse"),
        (rf.forward(tree, get("edge_x"))[0], "edge_transform"),
        (rf.log_prob(tree, get("edge_x")), "edge_log_density"),
    ]:
        np.testing.assert_allclose(actual, get(expected), rtol=0, atol=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_matches_a_literal_recursion(x64, seed):
    rng = np.random.default_rng(seed)
    arrays, x = random_tree(rng, 6, 3), rng.uniform(size=(100, 3))
    x[0], x[1], x[2] = 0, 1, arrays[1][0]
    expected = [recursion(arrays, row, np.zeros(3), np.ones(3)) for row in x]
    tree = rf.tree_destructor(*arrays, 3)
    u, log_det = rf.forward(tree, x)
    np.testing.assert_allclose(u, [row for row, _ in expected], rtol=0, atol=1e-12)
    np.testing.assert_allclose(log_det, [value for _, value in expected], rtol=0, atol=1e-12)
    back, inverse_log_det = rf.inverse(tree, u)
    np.testing.assert_allclose(back[3:], x[3:], rtol=0, atol=1e-12)
    np.testing.assert_allclose(inverse_log_det[3:], -log_det[3:], rtol=0, atol=1e-10)


def test_rows_outside_the_cube():
    tree = rf.tree_destructor([0], [0.5], [0.25], 2)
    rows = [[0.25, 0.5], [0.25, 1.5], [np.nan, 0.5]]
    np.testing.assert_allclose(rf.log_prob(tree, rows), [np.log(0.5), -np.inf, np.nan])
    np.testing.assert_array_equal(rf.inverse(tree, rows)[0], [[0.5, 0.5], *[[np.nan] * 2] * 2])


@pytest.mark.parametrize(
    ("feature", "threshold", "left_prob", "message"),
    [
        ([0, 0, -1], [0.5, 0.7, 0], [0.5, 0.5, 0], "threshold must lie .* box; node 1 has 0.7"),
        ([0, -1, 0], [0.5, 0, 0.5], [0.5, 0, 0.5], "threshold must lie .* box; node 2"),
        ([0, -1, 1], [0.5, 0, 0.2], [0.5, 0, 1.0], r"left_prob must lie in \(0, 1\); node 2"),
        ([0, 2, -1], [0.5, 0.2, 0], [0.5, 0.5, 0], "feature must be -1 or below d = 2; node 1"),
    ],
)
def test_invalid_trees_are_refused_by_name(feature, threshold, left_prob, message):
    with pytest.raises(ValueError, match=message):
        rf.tree_destructor(feature, threshold, left_prob, 2)
    score = jax.jit(lambda *arrays: rf.log_prob(rf.tree_destructor(*arrays, 2), [0.9, 0.1]))
    assert np.isnan(score(*map(np.array, (feature, threshold, left_prob))))


def test_entries_below_a_leaf_are_ignored():
    tree = rf.tree_destructor([-1, 7, 0], [np.nan, 2, 2], [np.nan, 2, 2], 2)
    np.testing.assert_array_equal(rf.forward(tree, [0.25, 0.75])[0], [0.25, 0.75])
