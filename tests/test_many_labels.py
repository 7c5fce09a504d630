"""Very many labels keep their own odds and their relations, and a sharp border stays sharp."""

import functools

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxrfde as rf
from experiments.growth import district_of, district_table, sales_table, share_among
from jaxrfde import tables
from jaxrfde._chains.particles import commonest
from jaxrfde._conditional.labels import fit_labels
from jaxrfde.tables._columns.likeness import by_likeness

KEY = jax.random.key(0)
pytestmark = pytest.mark.filterwarnings("ignore:(in )?column")


def test_buckets_give_each_label_its_share_and_its_place(rng):
    counts = rng.lognormal(0, 2, 5000) * (rng.random(5000) > 0.1)
    codes = np.arange(5000, dtype=np.float32)
    head = jax.device_put(fit_labels(codes, counts, 5000))
    law = lambda n: head.distribution(head.prior[None, :, None].repeat(n, 2), None)
    place, shares = law(5000).place(jax.numpy.asarray(codes)), counts / counts.sum()
    np.testing.assert_allclose(place.width, shares, rtol=1e-4)
    np.testing.assert_allclose(place.start, shares.cumsum() - shares, atol=1e-5)
    is_wide = shares > 1e-5
    drawn = law(5000).quantile(place.start + place.width / 2)
    np.testing.assert_array_equal(drawn[is_wide], codes[is_wide])
    beyond = law(3).place(jax.numpy.array([-1, 0.5, 5000]))
    np.testing.assert_allclose(beyond[:2], [[0, shares[0], 1], [0, 0, 0]], atol=1e-5)
    buckets = np.asarray(head.buckets.codes)
    assert (np.bincount(buckets)[buckets[np.argsort(-counts)[:100]]] == 1).all()


def test_labels_are_ordered_by_what_they_fix_and_never_by_noise(rng):
    codes, department = rng.integers(3000, size=30_000), rng.integers(6, size=3000)
    noise = [(rng.normal(size=len(codes)), False), (rng.integers(3, size=len(codes)), True)]
    order = by_likeness(codes, 3000, [*noise, (department[codes], True)])
    assert sorted(order) == list(range(3000))
    assert np.count_nonzero(np.diff(department[order[np.isin(order, codes)]])) == 5
    assert (np.diff(np.bincount(codes)[by_likeness(codes, 3000, noise)]) <= 0).all()


def test_the_commonest_label_is_found_among_any_number(rng):
    codes = rng.choice([3, 99_000, 70_000, np.nan], (50, 9))
    weights = rng.random(codes.shape)
    expected = [pd.Series(w).groupby(c).sum().idxmax() for c, w in zip(codes, weights, strict=True)]
    np.testing.assert_array_equal(commonest(codes, weights), expected)


@functools.cache
def fitted():
    sales = sales_table(40_000, 1600)[["product", "department", "price", "day"]]
    sales.loc[:2, "product"] = "SECRET"
    return sales, tables.fit(KEY, sales, effort=0.05)


@pytest.mark.slow
def test_each_of_many_products_is_sampled_in_its_department_and_at_its_price(tmp_path):
    sales, model = fitted()
    rf.save(tmp_path / "model", model)
    assert b"SECRET" not in (tmp_path / "model").read_bytes()
    copy = tables.sample(KEY, rf.load(tmp_path / "model"), 40_000)
    named = copy[copy["product"].isin(sales["product"])]
    assert len(named) > 0.95 * len(copy)
    real, drawn = (rows["product"].value_counts() for rows in (sales, named))
    rarer = real.index[1100:1450]
    assert stats.spearmanr(real[rarer], drawn.reindex(rarer, fill_value=0)).statistic > 0.3
    for name in ("department", "price"):
        assert share_among(named[["product", name]], sales[["product", name]]) > 0.9


@pytest.mark.slow
def test_every_question_knows_a_rare_one_of_many_products():
    sales, model = fitted()
    counts = sales["product"].value_counts()
    rows = sales[sales["product"].isin(counts.index[1100:1200])].drop_duplicates("product")
    name, price = rows["product"].iloc[0], rows.price.iloc[0]
    found = tables.predict(model, rows[:1], "product").iloc[0]
    scores = np.exp(tables.log_prob(model, rows.iloc[[0] * len(found)].assign(product=found.index)))
    np.testing.assert_allclose(found, scores / scores.sum(), atol=1e-4)
    assert found[name] > 0.05
    chance = tables.probability(KEY, model, {"product": name})
    assert chance == pytest.approx(counts[name] / len(sales), rel=0.5)
    assert tables.sample(KEY, model, 50, where={"product": name}).price.median() == price
    filled = tables.impute(KEY, model, rows.assign(department=None))
    assert (filled.department == rows.department).mean() > 0.95
    assert tables.impute(KEY, model, rows.assign(product=None), draw=True)["product"].notna().all()
    wrong = rows.assign(department=np.where(rows.department == "aisle 0", "aisle 9", "aisle 0"))
    assert (tables.outliers(KEY, wrong, model=model).p_value < 0.05).mean() > 0.8


@pytest.mark.slow
def test_a_fit_goes_on_from_a_model_of_many_labels():
    sales, model = fitted()
    later = tables.fit(KEY, sales[5000:], start=model, effort=0.05)
    before, after = (tables.log_prob(each, sales[5000:9000]).mean() for each in (model, later))
    assert after > before - 0.5


@pytest.mark.slow
def test_samples_keep_within_their_districts_borders():
    copy = tables.sample(KEY, tables.fit(KEY, district_table(2000, 8)), 10_000)
    assert (district_of(copy, 8) != copy.district).mean() < 0.06
