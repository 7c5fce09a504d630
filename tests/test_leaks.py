"""What one person holds must be in no sample, and nowhere in the saved file."""

import jax
import numpy as np
import pandas as pd
import pytest

import jaxrfde as rf
from jaxrfde import tables
from jaxrfde._chains.observations import observe_rows
from jaxrfde._core.modes import dispatching
from tests.test_keys import KEYS, orders
from tests.test_tables import KEY, fit

pytestmark = pytest.mark.filterwarnings("ignore:(in )?column")
slow = pytest.mark.slow


def saved(model, folder):
    """The file's bytes, and all the numbers in it, in the columns' own units or not."""
    rf.save(folder / "m.npz", model)
    with np.load(folder / "m.npz") as arrays:
        numbers = [own.ravel() for own in arrays.values() if own.dtype.kind == "f"]
    return (folder / "m.npz").read_bytes(), np.concatenate(numbers)


def table_with_secrets(seed):
    """Random in its size, its order, its sort of key, and how many rows each person has."""
    rng = np.random.default_rng(seed)
    people = rng.integers(100, 150)
    who = rng.permutation(np.arange(people).repeat(rng.integers(5, rng.integers(7, 14), people)))
    n, sort = len(who), rng.choice(["email", "name", "phone", "uuid", "ssn"])
    extreme = rng.choice([-1, 1]) * rng.integers(10**6, 10**7)
    frame = pd.DataFrame(
        {
            rng.choice([sort, "c1"]): np.array(KEYS[sort])[who],
            "age": rng.integers(18, 80, people)[who],
            "salary": rng.integers(20_000, 99_000, people)[who],
            "diagnosis": np.where(who == 0, "SECRET-illness", rng.choice([*"abc"], people)[who]),
            "note": [
                f"SECRET {k} that she told me" if rng.random() < 0.4 else "" for k in range(n)
            ],
            "cost": np.where(who == 1, extreme, rng.lognormal(7, 0.8, n).round(2)),
        }
    )
    if rng.random() < 0.5:
        listed = ["SECRET-listed", *sorted(set(frame.diagnosis))]
        frame["diagnosis"] = pd.Categorical(frame.diagnosis, listed)
    return frame[rng.permutation(frame.columns)], list(map(str, KEYS[sort][:people])), extreme


@slow
@pytest.mark.parametrize("seed", range(4))
def test_planted_secrets_are_in_no_sample_and_not_in_the_file(seed, tmp_path):
    frame, keys, extreme = table_with_secrets(seed)
    model = fit(frame)
    samples, (content, numbers) = tables.sample(KEY, model, 100_000), saved(model, tmp_path)
    for secret in ["SECRET", str(abs(extreme)), *keys]:
        assert not any(secret.encode(own) in content for own in ("utf-8", "utf-32-le"))
    assert list(samples) == [name for name in frame if name != "note"]
    (key,) = (name for name, kind in tables.kinds(model).items() if kind == "key")
    assert len(set(samples[key].astype(str)) - set(keys)) == len(samples)
    assert set(samples.diagnosis) == {*"abc"}
    assert abs(samples.cost).max() < 100_000
    assert not ((abs(numbers) > 3e5) & (abs(numbers) < 1e8)).any()
    # A salary is on five rows or more, but it is one person's. Chance gives 0.2%.
    assert samples.salary.isin(frame.salary).mean() < 0.005
    assert np.isfinite(tables.log_prob(model, frame)).all()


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
def test_rare_and_new_labels_share_a_pool_and_common_ones_take_its_place(rng):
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
    np.testing.assert_allclose(
        drawn.value_counts(normalize=True).sort_index(), predicted, atol=0.015
    )
    assert list(predicted.index) == ["five", "x", "y"]
    with pytest.raises(ValueError, match="too few holders of it for min_count"):
        tables.sample(KEY, model, 1, where={"label": "rare 3", "a": 0.0})


@slow
def test_a_persons_many_rows_do_not_teach_the_model_that_person():
    (frame, who), (strangers, _) = orders(13), orders(13, seed=1)
    frame = frame[["age", "salary", "result"]].assign(email=np.array(KEYS["email"])[who])
    model = fit(frame)
    # Without the key, the lead is several nats.
    assert tables.log_prob(model, frame).mean() - tables.log_prob(model, strangers).mean() < 0.6


def test_rows_that_share_a_key_are_held_out_together(rng):
    owners = rng.integers(0, 40, 256).astype(np.int32)
    x = np.c_[owners, rng.normal(size=256)].astype(np.float32)
    bounds = np.tile(np.float32([-np.inf, np.inf]), (2, 1))
    with dispatching():
        rows = x, np.ones(256, np.float32), owners
        found = observe_rows(np.uint32(0), rows, None, 0 * x[0], bounds, 256)
    rows = pd.DataFrame({"owner": found.x[0], "fold": found.folds, "holder": found.holders})
    assert (rows.groupby("owner").nunique() == 1).all().all()
    assert rows.nunique().tolist() == [len(set(owners))] * 3
    assert np.diff(np.sort(np.r_[rows.fold, rows.fold.min() + 1])).max() < found.least_share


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
