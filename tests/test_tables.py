"""Frames as people have them. Samples must obey what the rows obey."""

import datetime
import decimal
import functools
import io
import sys

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import jaxrfde as rf
from jaxrfde import tables

KEY, N = jax.random.key(0), 2000
slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("ignore:(in )?column")
_rng = np.random.default_rng(0)


def fit(frame, **settings):
    return tables.fit(KEY, frame, **{"effort": 0.3} | settings)


def copy_of(rng, columns, **settings):
    frame = pd.DataFrame(columns | {"a": rng.normal(size=N), "b": rng.random(N)})
    samples = tables.sample(KEY, fit(frame, **settings), 5000)
    pd.testing.assert_series_equal(samples.dtypes, frame.dtypes)
    return samples


_shop, _has_gap = _rng.integers(0, 40, N), _rng.random(N) < 0.2
SHOPS = pd.DataFrame(
    {
        "amount": np.where(_rng.random(N) < 0.85, 0, _rng.lognormal(1, 1.1, N)),
        "shop": pd.Categorical([f"shop {k}" for k in _shop]),
        "region": [f"region {k % 8}" for k in _shop],
        "price": _rng.gamma(4, 15, N).round(2),
        "count": pd.Series(1 + _rng.poisson(2, N), dtype="Int64").mask(_has_gap),
        "is_paid": pd.Series(_rng.random(N) < 0.3, dtype="boolean").mask(_has_gap),
        "income": _rng.lognormal(3, 1.5, N),
        "id": 4_100_000_000 + _rng.permutation(N),
    }
)


@functools.cache
def shops():
    model = fit(SHOPS)
    return model, tables.sample(KEY, model, 5000)


def test_kinds_are_inferred_and_dtypes_come_back():
    model, samples = shops()
    kinds = ["number", "category", "category", "number", "integer", "category", "number", "key"]
    assert tables.kinds(model) == dict(zip(SHOPS, kinds, strict=True))
    pd.testing.assert_series_equal(samples.dtypes, SHOPS.dtypes)
    again = tables.decode(model, tables.encode(model, SHOPS))
    pd.testing.assert_frame_equal(again.assign(id=SHOPS.id), SHOPS)
    pd.testing.assert_frame_equal(tables.sample(KEY, model, 0), SHOPS[:0])


def test_samples_keep_spikes_signs_steps_and_digits():
    samples = shops()[1]
    assert (samples.amount == 0).mean() == pytest.approx(0.85, abs=0.02)
    assert (samples[["amount", "income", "price"]] >= 0).all().all()
    assert (samples.price == samples.price.round(2)).all()
    assert samples["count"].min() == 1
    assert len(set(samples.id) - set(SHOPS.id)) == len(samples)


@pytest.mark.parametrize("digits", [15, 17])
def test_numbers_that_were_once_float32_keep_their_step_and_their_spelling(rng, digits):
    spell = lambda x: [float(f"{own:.{digits}g}") for own in np.float32(x).tolist()]
    frame = pd.DataFrame({"score": spell(rng.normal(70, 9, N).round(1)), "a": rng.random(N)})
    drawn = tables.sample(KEY, fit(frame, effort=0.01), 1000).score
    assert list(drawn) == spell(drawn.round(1))


def test_gaps_and_labels_keep_their_company():
    samples = shops()[1]
    assert samples["count"].isna().mean() == pytest.approx(_has_gap.mean(), abs=0.025)
    assert (samples["count"].isna() != samples.is_paid.isna()).mean() < 0.01
    regions = samples.shop.astype(str).str[5:].astype(int) % 8
    assert (regions != samples.region.str[7:].astype(int)).mean() < 0.01


def test_numbers_are_not_copies():
    samples = shops()[1]
    for name in ("income", "amount"):
        drawn = samples[name][samples[name] > 0].astype(np.float32)
        assert drawn.isin(SHOPS[name].astype(np.float32)).mean() < 0.002


def test_columns_match_by_name_and_categories_by_label():
    model, later = shops()[0], SHOPS[:20].copy()
    scores = tables.log_prob(model, later)
    later["shop"] = pd.Categorical(later.shop.astype(str), sorted(set(later.shop), reverse=True))
    later = later.iloc[:, ::-1].assign(other="x")
    for frame in (later, pl.from_pandas(later), pa.table(later)):
        np.testing.assert_array_equal(tables.log_prob(model, frame), scores)
    np.testing.assert_array_equal(rf.log_prob(model, tables.encode(model, later)), scores)
    with pytest.raises(ValueError, match="no column 'price'"):
        tables.log_prob(model, later.drop(columns="price"))


@pytest.mark.parametrize(
    "change",
    [{"region": "new"}, {"region": None}, {"price": np.nan}, {"income": -1.0}, {"price": 1e12}],
)
def test_what_training_never_showed_scores_low_but_finite(change):
    usual, odd = (
        tables.log_prob(shops()[0], rows) for rows in (SHOPS[:50], SHOPS[:50].assign(**change))
    )
    assert np.isfinite(odd).all()
    assert (usual - odd).mean() > 4


def test_a_saved_model_keeps_its_labels(tmp_path):
    model, samples = shops()
    rf.save(tmp_path / "m.npz", model)
    loaded = rf.load(tmp_path / "m.npz")
    pd.testing.assert_frame_equal(tables.sample(KEY, loaded, 5000), samples)
    np.testing.assert_array_equal(tables.log_prob(loaded, SHOPS), tables.log_prob(model, SHOPS))


def test_columns_are_drawn_beside_their_samples():
    from jaxrfde import plot

    axes = plot.columns(SHOPS, shops()[1]).ravel()
    assert [ax.get_title().split()[0] for ax in axes if ax.get_title()] == list(SHOPS)[:-1]
    widths = sorted(bar.get_width() for bar in axes[2].containers[0])
    np.testing.assert_allclose(widths, sorted(SHOPS.region.value_counts(normalize=True)))


@slow
def test_a_table_model_works_under_jit():
    model = shops()[0]
    x = jax.jit(rf.sample, static_argnums=2)(KEY, model, 100)
    np.testing.assert_allclose(x[:, :7], rf.sample(KEY, model, 100)[:, :7], rtol=1e-3)
    np.testing.assert_allclose(jax.jit(rf.log_prob)(model, x), rf.log_prob(model, x), atol=1e-3)
    assert list(tables.decode(model, x)) == list(SHOPS)


@slow
@pytest.mark.parametrize("as_dates", [False, True])
def test_an_end_follows_its_start(rng, as_dates):
    start = rng.integers(0, 730, N)
    columns = {"end": start + rng.geometric(0.3, N) - 1, "start": start}
    if as_dates:
        columns = {
            k: pd.Timestamp("2023") + pd.to_timedelta(v, "D") for k, v in reversed(columns.items())
        }
    samples = copy_of(rng, columns)
    days = (samples.end - samples.start) / (pd.Timedelta(days=1) if as_dates else 1)
    assert days.min() == 0
    assert days.mean() == pytest.approx(7 / 3, abs=0.4)


@slow
def test_times_keep_their_hours_weekdays_and_firsts(rng):
    days = pd.Timestamp("2023") + pd.to_timedelta(rng.integers(0, 730, N), "D")
    office = days + pd.to_timedelta(rng.integers(9 * 3600, 17 * 3600, N), "s")
    samples = copy_of(
        rng,
        {
            "office": office.tz_localize("America/New_York").as_unit("ms"),
            "weekday": rng.choice(pd.bdate_range("2023", "2025"), N),
            "first": rng.choice(pd.date_range("1995", "2025", freq="MS"), N),
            "wait": pd.to_timedelta(rng.exponential(600, N).round(), "s"),
            "capped": np.minimum(rng.normal(size=N), 0.7),
        },
    )
    assert (~samples.office.dt.hour.between(9, 16)).mean() < 0.03
    assert samples.office.dt.second.nunique() == 60
    assert (samples.weekday.dt.day_of_week > 4).mean() < 0.03
    assert (samples["first"].dt.day != 1).mean() < 0.03
    assert samples.wait.dt.total_seconds().mean() == pytest.approx(600, rel=0.1)
    assert samples.capped.max() == 0.7
    assert (samples.capped == 0.7).mean() == pytest.approx(0.242, abs=0.03)


@slow
def test_long_integers_and_long_spikes_keep_every_digit(rng):
    cap = 999_999_999_999_999
    capped = np.minimum(rng.integers(0, 2 * cap, N), cap)
    samples = copy_of(
        rng,
        {"wide": rng.integers(0, 2**53, N), "top": 2**53 - rng.permutation(N), "capped": capped},
        kinds={"top": "integer"},
    )
    assert (samples.wide % 2).mean() == pytest.approx(0.5, abs=0.05)
    assert samples.top.nunique() > 1700
    assert abs(samples.top - (2**53 - 1000)).max() < 1100
    assert (samples.capped == cap).mean() == pytest.approx(0.5, abs=0.04)


@slow
def test_probabilities_sum_to_one_and_samples_follow_them(rng):
    label = rng.choice(["x", "y", None], N, p=[0.5, 0.3, 0.2])
    frame = pd.DataFrame(
        {
            "label": label,
            "count": rng.poisson(np.where(label == "x", 1, 4)),
            "flag": rng.random(N) < 0.3,
        }
    )
    model = fit(frame)
    grid = pd.MultiIndex.from_product(
        [["x", "y", None], range(30), [False, True]], names=list(frame)
    ).to_frame(index=False)
    shares = np.exp(tables.log_prob(model, grid))
    assert shares.sum() == pytest.approx(1, abs=1 / N)
    drawn = tables.sample(KEY, model, 50_000).fillna({"label": ""}).value_counts(normalize=True)
    drawn = drawn.reindex(pd.MultiIndex.from_frame(grid.fillna({"label": ""})), fill_value=0)
    assert (abs(drawn - shares) < 4.5 * np.sqrt(shares / 50_000) + 1e-4).all()


@slow
def test_an_order_holds_in_digits_that_float32_lacks(rng):
    start = pd.Timestamp("2016") + pd.to_timedelta(rng.integers(0, 8 * 365 * 86400, N), "s")
    frame = pd.DataFrame(
        {"start": start, "end": start + pd.to_timedelta(rng.integers(30, 601, N), "s")}
    )
    model = fit(frame.assign(a=rng.normal(size=N), b=rng.random(N)))
    samples = tables.sample(KEY, model, 20_000)
    assert (samples.end > samples.start).all()
    assert (samples.end - samples.start).median().total_seconds() == pytest.approx(315, rel=0.25)
    for name in ("start", "end"):
        filled = tables.impute(KEY, model, samples[:2000].assign(**{name: None}), draw=True)
        assert (filled.end > filled.start).all()


@slow
def test_the_rarest_labels_share_their_probability(monkeypatch):
    monkeypatch.setattr("jaxrfde.tables._columns.inference.MOST_MODELLED", 1000)
    labels = np.r_[np.arange(1200).repeat(2), np.arange(999)]
    frame = pd.DataFrame({"code": labels})
    model = fit(frame, kinds={"code": "category"}, effort=0.01, min_count=1)
    shares = np.exp(tables.log_prob(model, pd.DataFrame({"code": range(1200)})))
    assert shares.sum() == pytest.approx(1, abs=1e-3)
    assert np.ptp(shares[999:]) == 0
    assert set(tables.sample(KEY, model, 30_000).code) == set(labels)


def every_dtype(n=60):
    k, gap = np.arange(n), lambda cells: [None if i == 1 else cell for i, cell in enumerate(cells)]
    day = datetime.datetime(2024, 1, 1)
    return {
        "text": gap("ab"[i % 2] for i in k),
        "flag": gap((k % 3 == 0).tolist()),
        "whole": gap((k % 7).tolist()),
        "money": gap(decimal.Decimal(int(i)) / 4 for i in k),
        "date": gap((day + datetime.timedelta(int(i))).date() for i in k),
        "zoned": gap(
            (day + datetime.timedelta(hours=int(i))).replace(tzinfo=datetime.UTC) for i in k
        ),
        "wait": gap(datetime.timedelta(seconds=int(i)) for i in k),
        "hour": gap(datetime.time(int(i) % 24, 30) for i in k),
    }


FRAMES = {
    "pandas": lambda: pd.DataFrame(every_dtype()).assign(
        bin=pd.cut(np.arange(60), 3), small=np.int8(3), none=np.nan
    ),
    "pandas on Arrow": lambda: pa.table(every_dtype()).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda: pl.DataFrame(every_dtype()).with_columns(
        pl.col("text").cast(pl.Enum(["b", "a", "c"])),
        pl.col("zoned").dt.convert_time_zone("Asia/Kolkata"),
        code=pl.col("text").cast(pl.Categorical),
    ),
    "arrow": lambda: pa.table(
        every_dtype() | {"code": pa.array(["p", "q"] * 30).dictionary_encode()}
    ),
}


@slow
@pytest.mark.parametrize("library", FRAMES)
def test_each_library_gets_its_own_dtypes_back(library, tmp_path):
    frame = FRAMES[library]()
    rf.save(tmp_path / "m.npz", fit(frame, effort=0.01, min_count=1))
    model = rf.load(tmp_path / "m.npz")
    dtypes = lambda own: own.schema if hasattr(own, "schema") else own.dtypes.to_dict()
    samples, filled = tables.sample(KEY, model, 200), tables.impute(KEY, model, frame)
    for made in (samples, filled):
        assert type(made) is type(frame)
        assert dtypes(made) == dtypes(frame)
    assert np.isfinite(tables.log_prob(model, samples)).all()
    assert tables.decode(model, tables.encode(model, frame)).equals(frame)
    assert not np.isnan(tables.encode(model, filled)[:, :8]).any()
    assert filled[2:].equals(frame[2:])


@slow
def test_bounds_weights_validation_and_the_bar(rng, monkeypatch):
    frame = pd.DataFrame({"share": rng.beta(5, 1, N), "side": rng.choice(["l", "r"], N)})
    frame["rows"] = np.where(frame.side == "l", 3, 1)
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    model = fit(
        frame,
        bounds={"share": (None, 1)},
        weights="rows",
        validation=frame.sample(N, replace=True, weights="rows", random_state=0),
    )
    assert "100%" in terminal.getvalue()
    samples = tables.sample(KEY, model, 5000)
    assert samples.share.max() <= 1
    assert (samples.side == "l").mean() == pytest.approx(0.75, abs=0.04)
    assert tables.log_prob(model, frame[:1].assign(share=1.01))[0] == -np.inf
    with pytest.raises(ValueError, match=r"'share' has 1\.01 in row 0.*within its bounds"):
        tables.predict(model, frame[:1].assign(share=1.01), "side")


@slow
@pytest.mark.parametrize("rows", [1, 3])
def test_a_handful_of_rows_gives_a_proper_model(rows):
    frame = pd.DataFrame({"x": [0.5, np.pi, np.nan], "k": [0, 0, 0], "label": ["a", "a", "b"]})[
        :rows
    ]
    model = fit(frame)
    samples = tables.sample(KEY, model, 100)
    assert np.isfinite(tables.log_prob(model, pd.concat([frame, samples]))).all()
    assert samples.label.str.startswith("rare-").all()
    assert samples.k.notna().all()


@pytest.mark.parametrize(
    ("frame", "settings", "message"),
    [
        (pd.DataFrame({"x": [1.0, np.inf]}), {}, "column 'x' has inf in row 1; replace"),
        (pd.DataFrame({"x": [[1], [2]]}), {}, "column 'x' holds a list.*ignore"),
        (pl.DataFrame({"x": [[1], [2]]}), {}, "column 'x' holds a list"),
        (pd.DataFrame([[1, 2]], columns=["x", "x"]), {}, "more than one column named 'x'; rename"),
        (pd.DataFrame({"x": [1]}), {"kinds": {"x": "ignore"}}, "no column that can be modelled"),
        (pd.DataFrame({"x": []}), {}, "no rows"),
        (pd.DataFrame({"x": [1]}), {"kinds": {"y": "number"}}, "kinds names 'y'"),
        (pd.DataFrame({"x": [1]}), {"kinds": {"x": "float"}}, "kind of column 'x' must be"),
        (pd.DataFrame({"x": [1.5]}), {"kinds": {"x": "integer"}}, "column 'x' has 1.5"),
        (pd.DataFrame({"x": ["a"]}), {"kinds": {"x": "number"}}, "column 'x' should hold numbers"),
        (pd.DataFrame({"x": [1]}), {"bounds": {"x": (2, 3)}}, "column 'x' has values outside"),
        (pd.DataFrame({"x": [1]}), {"target": "y"}, "target 'y'"),
        (pd.DataFrame({"x": [1]}), {"min_count": 0}, "min_count must be between 1"),
        (np.zeros((3, 2)), {}, "must be a pandas, Polars or Arrow table"),
    ],
)
def test_errors_name_the_column_and_the_remedy(frame, settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit(frame, **settings)


@pytest.mark.parametrize("names", [["price", "region"], ["price", "count"]])
def test_the_fit_of_arrays_points_to_tables(names):
    for frame in (SHOPS[names], SHOPS[["price"]].mask(SHOPS.amount > 0)):
        with pytest.raises((TypeError, ValueError), match=r"jaxrfde\.tables\.fit"):
            rf.fit(KEY, frame)
