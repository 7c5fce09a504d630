"""What one person holds must be in no sample, and nowhere in the saved file."""

import re
import warnings

import jax
import numpy as np
import pandas as pd
import pytest

import jaxrfde as rf
from jaxrfde import tables
from jaxrfde._chains.observations import observe_rows
from tests.test_cli import run
from tests.test_holders import DAY, clinic
from tests.test_keys import KEYS, orders
from tests.test_tables import KEY, fit

pytestmark = pytest.mark.filterwarnings("ignore:(in )?column")
slow = pytest.mark.slow


def saved(model, folder):
    """The file's text, and every number in it: as it is, and plus each offset and origin there."""
    rf.save(folder / "m.npz", model)
    with np.load(folder / "m.npz") as arrays:
        text = arrays["structure"].item().decode()
        parts = [array.ravel() for array in arrays.values() if array.dtype.kind in "fi"]
        offsets = [arrays[name].astype(float).sum(0) for name in arrays if name.endswith(".offset")]
    parts.append(np.array(re.findall(r"-?\d+\.?\d*(?:e[-+]?\d+)?", text), float))
    origins = [0, *map(float, set(re.findall(r'origin\\*": (-?\d+)', text)))]
    shifts = np.add.outer(np.unique(np.hstack([0, *offsets])), origins).ravel()
    return text, np.unique(np.add.outer(np.unique(np.hstack(parts)), shifts))


def found_in(numbers, secrets, within):
    places = numbers.searchsorted(np.add.outer(np.unique(secrets), [-within, within]))
    return (places[:, 1] > places[:, 0]).sum()


def in_days(times):
    return (times - pd.Timestamp(0)) / DAY


def table_with_secrets(seed):
    """Visits, and how to fit them. The first seeds cover every way of showing holders."""
    rng = np.random.default_rng(seed)
    frame = clinic(rng, patients := rng.integers(100, 150), rng.integers(6, 12, patients))
    who, n, sort = frame.pop("patient"), len(frame), rng.choice(["email", "name", "uuid", "ssn"])
    frame["diagnosis"] = frame.diagnosis.mask(who == 0, "SECRET-illness")
    frame["ward"] = np.where(frame.doctor == 0, "SECRET-ward", rng.choice(["east", "west"], n))
    frame["cost"] = frame.cost.mask(who == 1, rng.choice([-1, 1]) * rng.integers(2e10, 9e10))
    frame["note"] = [f"SECRET {k} that she told me" * (rng.random() < 0.4) for k in range(n)]
    frame.loc[rng.integers(n), "seen"] = frame.seen.median().floor("D") + pd.Timedelta("3:10:00")
    frame["seen"] = frame.seen.dt.as_unit("us")  # a minute in nanoseconds looks like that cost
    if rng.random() < 0.5:
        listed = ["SECRET-listed", *sorted(set(frame.diagnosis))]
        frame["diagnosis"] = pd.Categorical(frame.diagnosis, listed)

    keys, settings = np.array(KEYS[sort])[who], {}
    patient, doctor = WAYS[seed % len(WAYS)]
    if patient == "unnamed":
        frame["Kunde"] = keys = np.array([f"SECRET{chr(97 + k % 26)}{k // 26}x" for k in who])
    elif patient != "removed":
        frame[sort] = keys
    if patient == "ignored":
        settings["kinds"] = {sort: "ignore"}
    elif patient == "group":
        settings |= {"group": sort, "order": "seen"}
    frame = frame.rename(columns={"doctor": "Arzt" if doctor == "unnamed" else "doctor_id"})
    if doctor == "ignored":
        settings["kinds"] = settings.get("kinds", {}) | {"doctor_id": "ignore"}
    elif doctor == "removed":
        del frame["doctor_id"]
    return frame[rng.permutation(frame.columns)], settings, list(map(str, set(keys)))


WAYS = [
    ("named", "named"),
    ("ignored", "ignored"),
    ("unnamed", "unnamed"),
    ("removed", "removed"),
    ("group", "named"),
    ("start", "ignored"),
]


@slow
@pytest.mark.parametrize("seed", range(len(WAYS)))
def test_planted_secrets_are_in_no_sample_and_not_in_the_file(seed, tmp_path):
    frame, settings, keys = table_with_secrets(seed)
    if WAYS[seed % len(WAYS)][0] == "start":
        settings = {"start": fit(frame[:-200], **settings)}
    model = fit(frame, **settings)
    samples = tables.sample(KEY, model, 3000 if "group" in settings else 30_000)
    text, numbers = saved(model, tmp_path)
    shown = "\n".join(
        map(str, samples.select_dtypes(exclude=["float", "datetime"]).stack().unique())
    )
    for secret in ["SECRET", *keys]:
        assert secret not in text + shown
    assert set(samples.diagnosis) - {"rare-1"} == {*"abc"}
    assert set(samples.ward) - {"rare-1"} == {"east", "west"}
    assert samples.note.isna().all()
    assert abs(samples.cost).max() < 100_000
    assert not ((abs(numbers) > 1.9e10) & (abs(numbers) < 9.1e10)).any()
    seen = samples.seen[samples.seen.between(frame.seen.min(), frame.seen.max())]
    assert len(seen) > 0.9 * len(samples) and seen.dt.hour.between(9, 16).all()
    # Each is on many rows, but is one person's. Chance alone puts a few in so many samples.
    for name in ("income", "salary"):
        assert not found_in(numbers, frame[name], 1)
        assert samples[name].isin(frame[name]).mean() < 3e-4
    assert not found_in(numbers, in_days(frame.born), 0.002)
    assert samples.born.isin(frame.born).mean() < 3e-4
    assert np.isfinite(tables.log_prob(model, frame)).all()


@slow
def test_that_search_finds_the_secrets_once_nobody_counts_holders(tmp_path):
    frame = clinic(np.random.default_rng(0), 120, 8)[["salary", "born", "cost"]]
    model = fit(frame, kinds={"salary": "integer", "born": "time"})
    numbers = saved(model, tmp_path)[1]
    assert found_in(numbers, frame.salary, 1) >= 20
    assert found_in(numbers, in_days(frame.born), 0.002) >= 20
    assert tables.sample(KEY, model, 1000).salary.isin(frame.salary).mean() > 0.3


@slow
def test_what_a_doctor_or_two_keys_fix_is_not_learned_even_roughly():
    rng = np.random.default_rng(0)
    frame = clinic(rng, 600, 3)[["patient", "doctor", "salary", "born", "sex"]]
    site = rng.integers(0, 25, 60)[frame.doctor] + 25 * rng.integers(2, size=len(frame))
    frame["fee"] = rng.integers(10**6, 9 * 10**6, (60, 50))[frame.doctor, site]
    frame = frame.rename(columns={"patient": "patient_id", "doctor": "doctor_id"})
    model = tables.fit(KEY, frame.assign(site=site), kinds={"site": "key"})
    samples = tables.sample(KEY, model, 5000)
    for name in ("salary", "fee"):
        real = np.unique(frame[name])
        near = lambda values, name=name: (
            abs(samples[name].to_numpy()[:, None] - values).min(1) < 5000
        )
        assert near(real).mean() < 1.5 * near(real + 20_000).mean()
        assert not samples[name].isin(real).mean() > 1e-3
    doctors = frame.drop_duplicates("doctor_id")
    apart = lambda name: abs(samples[name].to_numpy()[:, None] - doctors[name].to_numpy())
    # Chance gives 0.06%.
    assert ((apart("salary") < 20_000) & (apart("born") < 10 * DAY)).any(1).mean() < 0.005


@slow
def test_a_dropped_key_protects_its_holders_on_the_command_line(tmp_path):
    frame = clinic(np.random.default_rng(0), 200, 8)[["patient", "diagnosis", "cost"]]
    frame["diagnosis"] = frame.diagnosis.mask(frame.patient == 0, "SECRET")
    frame.rename(columns={"patient": "patient_id"}).to_csv(data := tmp_path / "d.csv", index=False)
    leaving_out = ["--drop", "patient_id"], ["--kind", "patient_id=ignore"]
    for flags in (*leaving_out, ["--column", "diagnosis", "--column", "cost"]):
        run("fit", data, "-o", tmp_path / "m.npz", "--effort", 0.01, "--holdout", 0, *flags)
        assert b"SECRET" not in (tmp_path / "m.npz").read_bytes()
        assert [*tables.kinds(rf.load(tmp_path / "m.npz"))] == ["diagnosis", "cost"]


@slow
def test_start_carries_its_settings_over_and_looks_for_keys_again(rng, tmp_path):
    who = rng.permutation(np.arange(1500) // 25)
    frame = pd.DataFrame(
        {
            "contact": rng.choice(["post", "phone"], 1500),
            "job": np.where(np.arange(1500) % 100 == 0, "spy", rng.choice(["cook", "vet"], 1500)),
            "share": rng.beta(2, 20, 1500),
            "code": rng.integers(3, size=1500),
            "w": rng.choice([1.0, 2.0], 1500),
        }
    )
    settings = {"kinds": {"code": "category"}, "bounds": {"share": (0, 0.9)}, "weights": "w"}
    rf.save(tmp_path / "m.npz", fit(frame[:1000], min_count=20, **settings))
    earlier = rf.load(tmp_path / "m.npz")
    with warnings.catch_warnings(action="error"):
        model = fit(frame, start=earlier)
    assert set(tables.sample(KEY, model, 5000).job) == {"cook", "vet", "rare-1"}
    assert tables.kinds(model)["code"] == "category"
    assert tables.log_prob(model, frame[:1].assign(share=0.95)) == -np.inf
    assert model.schema.settings.weights == "w"
    assert "spy" not in set(tables.outliers(KEY, frame, model=model).expected)
    assert "spy" in set(tables.sample(KEY, fit(frame, start=earlier, min_count=5), 5000).job)

    later = frame.assign(contact=np.array(KEYS["email"])[who])
    with pytest.warns(UserWarning, match="only its settings from start, since column 'contact'"):
        model = fit(pd.concat([frame[:1000], later]), start=earlier)
    assert tables.kinds(model)["contact"] == "key"
    assert "example.org" not in saved(model, tmp_path)[0]


@slow
def test_outliers_expects_no_label_that_too_few_hold(rng):
    is_spy = (rng.random(1000) < 0.06) ^ (rng.random((4, 1000)) < 0.01)
    frame = pd.DataFrame(np.where(is_spy.T, "spy", "cook"), columns=[*"abcd"])
    expected = lambda **least: set(tables.outliers(KEY, frame, effort=0.3, **least).expected)
    assert "spy" in expected()
    assert "spy" not in expected(min_count=200)


@slow
def test_no_stored_centre_is_one_persons(rng, tmp_path):
    who = np.r_[np.zeros(1100, int), np.arange(1, 201).repeat(4)]
    born = pd.Timestamp("1940") + rng.choice(22_000, 201, replace=False) * DAY
    level = np.where(who == 0, rng.normal(8970, 2, 1900), rng.normal(5000, 900, 1900)).round(1)
    frame = pd.DataFrame({"patient_id": who, "born": born[who], "level": level})
    with pytest.warns(UserWarning, match="'patient_id', a few holders .* loses 57% of its weight"):
        model = fit(frame)
    text, numbers = saved(model, tmp_path)
    (origin,) = map(int, re.findall(r'origin\\": (-?\d+)', text))
    assert origin % 1000 == 0
    assert not found_in(numbers, in_days(born[0]), 1)
    assert not found_in(numbers, 8970, 10)
    assert tables.sample(KEY, model, 10_000).level.between(8950, 8990).mean() < 0.01


@slow
def test_two_copies_share_no_key():
    frame, who = orders(4)
    keys = {sort: np.array(KEYS[sort])[who] for sort in ("email", "name", "uuid", "patient_id")}
    model = fit(frame[["age", "count"]].assign(**keys))
    a, again, b = (tables.sample(jax.random.key(seed), model, 2000) for seed in (1, 1, 2))
    c, d = (tables.decode(model, tables.encode(model, copy)) for copy in (a, b))
    pd.testing.assert_frame_equal(a, again)
    assert pd.concat([a, b, c, d])[[*keys]].nunique().tolist() == [8000] * 4


@slow
def test_a_lone_extreme_leaves_the_same_model_however_large_it_is(rng):
    frame = pd.DataFrame({"cost": rng.lognormal(7, 0.8, 2000).round(2), "a": rng.normal(size=2000)})
    frame["cost"] = frame.cost.clip(upper=17_565)
    with_first = lambda cost: frame.assign(cost=np.r_[cost, frame.cost[1:]])
    vast, large = fit(with_first(2_481_337)), fit(with_first(30_000))
    assert jax.tree.structure(vast) == jax.tree.structure(large)
    jax.tree.map(np.testing.assert_array_equal, vast, large)
    assert np.isfinite(tables.log_prob(vast, with_first(2_481_337))).all()


@slow
def test_rare_and_new_labels_share_a_pool_and_made_up_ones_take_its_place(rng):
    label = np.r_[["five"] * 5, [f"rare {k}" for k in range(40)], ["x", "y"] * 600]
    frame = pd.DataFrame({"label": label, "a": rng.normal(size=len(label))})
    model = fit(frame, target="label")
    rows = pd.DataFrame({"label": ["new", *sorted(set(label))], "a": 0.0})
    shares = pd.Series(np.exp(tables.log_prob(model, rows)), rows.label)
    assert shares[1:].sum() == pytest.approx(1, abs=1e-3)
    np.testing.assert_allclose(shares.filter(like="rare"), shares["new"])
    assert shares["new"] == pytest.approx(1 / len(label), rel=0.5)
    drawn = tables.sample(KEY, model, 20_000, where={"a": 0.0}).label
    predicted = tables.predict(model, rows[:1]).iloc[0]
    is_made_up = drawn.str.startswith("rare-")
    assert is_made_up.mean() == pytest.approx(40 * shares["new"], abs=0.005)
    np.testing.assert_allclose(
        drawn[~is_made_up].value_counts(normalize=True).sort_index(), predicted, atol=0.015
    )
    assert list(predicted.index) == ["five", "x", "y"]
    with pytest.raises(ValueError, match="too few holders of it for min_count"):
        tables.sample(KEY, model, 1, where={"label": "rare 3", "a": 0.0})


@slow
def test_a_persons_many_rows_do_not_teach_the_model_that_person():
    (frame, who), (strangers, _) = orders(13), orders(13, seed=1)
    frame = frame[["age", "salary", "result"]].assign(email=np.array(KEYS["email"])[who])
    model = fit(frame)
    # If nothing counts holders, the lead is several nats.
    assert tables.log_prob(model, frame).mean() - tables.log_prob(model, strangers).mean() < 0.6


def test_each_column_is_learned_with_the_holders_behind_it_held_out_whole(rng):
    owners = rng.integers(0, 40, (256, 2)).astype(np.int32)
    x = np.c_[owners, rng.normal(size=256)].astype(np.float32)
    bounds = np.tile(np.float32([-np.inf, np.inf]), (3, 1))
    with np.errstate(all="ignore"):
        rows = x, np.ones(256, np.float32), owners, None
        found = observe_rows(np.uint32(0), rows, None, 0 * x[0], bounds, 256)
    assert found.held_by.tolist() == [0, 1, 0]
    for k, (firsts, folds, least_share, *_) in enumerate(zip(*found.holders, strict=True)):
        rows = pd.DataFrame({"owner": found.x[k], "fold": folds, "holder": firsts})
        assert (rows.groupby("owner").nunique() == 1).all().all()
        assert rows.nunique().tolist() == [len(set(owners[:, k]))] * 3
        assert np.diff(np.sort(np.r_[rows.fold, rows.fold.min() + 1])).max() < least_share


@slow
def test_survey_weights_are_no_evidence_but_a_tally_gives_its_frequencies(rng):
    frame = pd.DataFrame(
        {
            "salary": (rng.lognormal(10.5, 0.4, 1500) / 100).round() * 100,
            "age": rng.integers(18, 80, 1500),
            "sex": rng.choice(["f", "m"], 1500),
        }
    )
    weights = rng.integers(500, 3001, 1500)
    models = [fit(frame, weights=own) for own in (weights, weights / weights.mean())]
    np.testing.assert_allclose(*(tables.log_prob(own, frame).mean() for own in models), atol=0.02)
    samples = tables.sample(KEY, models[0], 20_000)
    assert len(samples.merge(frame.drop_duplicates())) / len(samples) < 0.03  # chance gives 2%

    tally = pd.DataFrame({"age": [20, 20, 30, 30], "sex": [*"fmfm"], "rows": [50, 400, 1500, 50]})
    shares = np.exp(tables.log_prob(fit(tally, weights="rows"), tally))
    np.testing.assert_allclose(shares, tally.rows / 2000, atol=0.015)
