"""Tables with a rule each, and for each, a check of rows that knows nothing of the package."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

N = 1500
_rng = np.random.default_rng(0)


class Case(NamedTuple):
    frame: pd.DataFrame
    holds: Any
    words: str  # of the rule that is listed


def case(columns, holds, words):
    return Case(pd.DataFrame(columns | {"other": _rng.normal(size=N).round(2)}), holds, words)


def days(lo, hi):
    return pd.Series(pd.Timestamp("2015") + pd.to_timedelta(_rng.integers(lo, hi, N), "D"))


def years(born, on):
    is_early = 100 * on.dt.month + on.dt.day < 100 * born.dt.month + born.dt.day
    return on.dt.year - born.dt.year - is_early


def band(age):
    return pd.cut(age, [0, 30, 45, 65, 200], right=False, labels=[*"abcd"]).astype(str)


drug = _rng.lognormal(5, 1, N).round(2)
ward = np.where(_rng.random(N) < 0.6, 0, _rng.lognormal(6, 0.5, N).round(2))
price, quantity = _rng.lognormal(2, 0.5, N).round(2), 1 + _rng.poisson(2, N)
cm, town, age = _rng.normal(170, 10, N), _rng.integers(40, size=N), _rng.integers(18, 90, N)
start, stay, born = days(0, 1500), _rng.geometric(0.2, N), days(-25_000, -6000)
census = pd.Series(pd.Timestamp("2020-06-30"), range(N))
begin = start + pd.to_timedelta(_rng.integers(86_400, size=N), "s")
minutes, is_man = _rng.integers(5, 61, N), _rng.random(N) < 0.5
shares = dict(zip("abcd", _rng.dirichlet([0.7, 1, 2, 3], N).T, strict=True))
flags = pd.get_dummies(_rng.choice([*"abcde"], N, p=[0.4, 0.3, 0.2, 0.09, 0.01])).to_dict("series")
base = _rng.normal(0, 10, N)
ladder = {f"x{k}": (base + _rng.exponential(1, N)).round(1) for k in range(4)}
pregnancies = np.where(is_man | (_rng.random(N) < 0.1), np.nan, _rng.poisson(1.5, N))

CASES = {
    "sum": case(
        {"total": (drug + ward).round(2), "drug": drug, "ward": ward},
        lambda t: abs(t.total - t.drug - t.ward) < 1e-9,
        "total = drug + ward",
    ),
    "shares": case(
        shares,
        lambda t: (abs(t[[*"abcd"]].sum(axis=1) - 1) < 1e-12) & (t[[*"abcd"]] >= 0).all(axis=1),
        "a + b + c + d = 1",
    ),
    "one-hot": case(flags, lambda t: t[[*"abcde"]].sum(axis=1) == 1, "a + b + c + d + e = 1"),
    "product": case(
        {"price": price, "quantity": quantity, "total": (price * quantity).round(2)},
        lambda t: abs(t.total - t.price * t.quantity) < 1e-9,
        "total = price * quantity",
    ),
    "ratio": case(
        {"kg": (cm / 2.4 + age / 5).round(1), "m": (cm / 100).round(2)}
        | {"bmi": ((cm / 2.4 + age / 5).round(1) / (cm / 100).round(2) ** 2).round(1)},
        lambda t: abs(t.bmi - t.kg / t.m**2) < 0.0501,
        "bmi = kg / m^2",
    ),
    "unit": case(
        {"cm": cm.round(1), "inches": (cm / 2.54).round(1)},
        lambda t: abs(t.inches - t.cm / 2.54) < 0.071,
        "cm = 2.54 * inches",
    ),
    "days": case(
        {"start": start, "end": start + pd.to_timedelta(stay, "D"), "days": stay},
        lambda t: ((t.end - t.start).dt.days == t.days) & (t.days > 0),
        "days = end - start, in days",
    ),
    "minutes": case(
        {"start": begin, "end": begin + pd.to_timedelta(minutes, "min"), "length": minutes},
        lambda t: (t.end - t.start).dt.total_seconds() == 60 * t.length,
        "length = end - start, in minutes",
    ),
    "age": case(
        {"born": born, "age": years(born, census)},
        lambda t: t.age == years(t.born, pd.Series(census[0], t.index)),
        "age = whole years from born to 2020-06-30",
    ),
    "age at a visit": case(
        {"born": born, "visit": start, "age": years(born, start)},
        lambda t: t.age == years(t.born, t.visit),
        "age = whole years from born to visit",
    ),
    "county": case(
        {"county": [f"c{k % 7}" for k in town], "town": [f"t{k}" for k in town]},
        lambda t: t.county.str[1:].astype(int) == t.town.str[1:].astype(int) % 7,
        "town fixes county",
    ),
    "band": case(
        {"band": band(pd.Series(age)), "age": age},
        lambda t: t.band == band(t.age),
        "age fixes band",
    ),
    "weekday": case(
        {"day": start.dt.day_name(), "date": start},
        lambda t: t.day == t.date.dt.day_name(),
        "the weekday of date fixes day",
    ),
    "does not apply": case(
        {"pregnancies": pregnancies, "sex": np.where(is_man, "m", "f")},
        lambda t: t.pregnancies.isna() | (t.sex != "m"),
        "pregnancies is empty where sex is 'm'",
    ),
    "many orders": case(
        ladder | {"low": base.round(1)},
        lambda t: t[[*ladder]].min(axis=1) >= t.low,
        "x3 >= low",
    ),
}
