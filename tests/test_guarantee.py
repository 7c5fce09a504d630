"""The proof of privacy, checked three ways: by an accountant, by a replay, and by an audit."""

import copy
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import jaxrfde as rf
from jaxrfde import tables
from jaxrfde.tables._columns.frames import Frame
from jaxrfde.tables._private import declared, domain
from jaxrfde.tables._private.curator import Curator
from jaxrfde.tables._private.noise import Noise
from tests.private_tables import COUNTY, KEY, made_up, patients, seed_the_noise

pytestmark = pytest.mark.filterwarnings("ignore:too few rows")


def with_histories(n):
    frame = patients(n).assign(id=np.arange(n) // 3)
    return frame.assign(county=frame.town.map(COUNTY), text=frame.age.astype(str))


SETTINGS = {"kinds": {"id": "key", "text": "auto"}, "rules": ["town fixes county"]}


def spent(calls, reach):
    """rho by Bun and Steinke, and Cesar and Rogers; and the thresholds' delta, by summing."""
    rho = delta = 0.0
    for k, (name, *settings) in enumerate(calls):
        moved = 1 if k == 0 else reach  # the first query counts holders, and the others rows
        if name == "noisy_max":
            rho += (2 * moved / settings[1]) ** 2 / 8
            continue
        rho += (moved / settings[0]) ** 2 / 2
        if name == "gaussian_threshold":
            scale, least = settings
            values = np.arange(-int(40 * scale) - 9, int(40 * scale) + 10)
            odds = stats.norm.pdf(values / scale)
            passes = lambda count, odds=odds, rest=least - values: odds[rest <= count].sum()
            delta += max(reach // k * passes(k) for k in range(1, reach + 1)) / odds.sum()
    return rho, delta


def epsilon_of(rho, delta):
    """By Canonne, Kamath and Steinke's bound, at the best order."""
    at = lambda a: a * rho + np.log1p(-1 / a) - (np.log(delta) + np.log(a)) / (a - 1)
    return optimize.minimize_scalar(lambda t: at(1 + np.exp(t)), bounds=(-6, 12)).fun


@pytest.mark.parametrize(
    ("epsilon", "delta"),
    [
        (1, None),
        *(pytest.param(*each, marks=pytest.mark.slow) for each in [(100, 0.01), (0.3, 1e-12)]),
    ],
)
def test_an_independent_accountant_confirms_the_budget(monkeypatch, epsilon, delta):
    calls, reaches, cut = seed_the_noise(monkeypatch), [], Curator.cut
    monkeypatch.setattr(Curator, "cut", lambda *a: (reaches.append(a[-1]), cut(*a)))
    made_up(
        monkeypatch,
        with_histories(30_000 if epsilon < 1 else 6000),
        **SETTINGS,
        epsilon=epsilon,
        delta=delta,
    )
    assert {call[0] for call in calls} == {"gaussian", "gaussian_threshold", "noisy_max"}
    (rho, lost), delta = spent(calls, *reaches), delta or 1e-6
    assert reaches == [3] and 0 < lost < delta / 4
    assert 0.95 * epsilon < epsilon_of(rho, delta - lost) <= epsilon


def test_opendps_noise_is_as_large_as_stated_and_never_repeats():
    noise, zeros = Noise(100, 1e-6, 1), np.zeros(4000, int)
    first, second = (noise.counts(zeros, 3, 5.0) for _ in range(2))
    assert first.std() == pytest.approx(15, rel=0.1) and (first != second).mean() > 0.9
    passed = noise.common({("a",): 1, ("b",): 1000}, 1, 5.0, 5)
    assert [*passed] == [("b",)] and abs(passed["b",] - 1000) < 40
    # The odds of two scores one scale apart are e to 1.
    picks = [noise.highest([0, 60], 2, 30.0) for _ in range(1500)]
    assert np.mean(picks) == pytest.approx(1 / (1 + np.exp(-1)), abs=0.08)
    with pytest.raises(RuntimeError, match="overspend"):
        noise.counts(zeros, 1, 0.05)


def neighbours():
    """A table, and the same with one more holder, whose 200 rows are as odd as can be."""
    frame = with_histories(12_000).astype({"town": object, "text": object})
    frame["grade"] = pd.Categorical(frame.town, [*COUNTY])
    extra = frame[:200].assign(id=-1, age=10**15, seen=pd.Timestamp("1700-01-01 03:04:05"))
    extra["fee"] = np.resize([np.inf, -1e300, 0.123456789, np.nan], 200)
    extra["town"] = pd.Series([[1], 3.5, "rare-1", None, b"x"] * 40, dtype=object)
    extra["text"], extra["county"] = "SECRET", "SECRET"
    extra["grade"] = "SECRET"
    both = pd.concat([extra[:100], frame, extra[100:]], ignore_index=True)
    both["grade"] = pd.Categorical(both.grade, ["SECRET", *reversed(COUNTY)])
    return frame, both.astype(frame.dtypes.drop("grade"))


def check_sensitivity(name, first, second, reach):
    if name == "common":
        first, second = ([each.get(k, 0) for k in {*first, *second}] for each in (first, second))
    moves = abs(np.subtract(first, second))
    assert (moves.max() if name == "highest" else moves.sum()) <= reach
    return moves.any()


@pytest.mark.slow
def test_neighbours_replayed_with_the_same_answers_give_the_same_file(monkeypatch, tmp_path):
    seed_the_noise(monkeypatch)
    record, moved, shown = [], [], []

    def recording(name, ask):
        def run(self, exact, *settings):
            answer = ask(self, exact, *settings)
            record.append((name, copy.copy(exact), settings, copy.copy(answer)))
            return answer

        return run

    def replaying(name, ask):
        def run(self, exact, *settings):
            ask(self, exact, *settings)  # for its charge
            was, before, earlier_settings, answer = record.pop(0)
            assert (name, settings) == (was, earlier_settings)
            moved.append(check_sensitivity(name, before, exact, settings[0]))
            return answer

        return run

    asks = {name: getattr(Noise, name) for name in ("counts", "common", "highest")}
    for k, (frame, wrap) in enumerate(zip(neighbours(), (recording, replaying), strict=True)):
        for name, ask in asks.items():
            monkeypatch.setattr(Noise, name, wrap(name, ask))
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            totals = set()
            watch = lambda done, total, totals=totals: totals.add(total)
            model = tables.fit(KEY, frame, **SETTINGS, epsilon=3, effort=0.05, progress=watch)
        rf.save(path := tmp_path / f"{k}.npz", model)
        shown.append((path.read_bytes(), [str(each.message) for each in said], totals))
    assert not record and np.mean(moved) > 0.5
    assert shown[0] == shown[1]


def released(frame, kinds):
    """The domain, which is where labels, extremes and histories could show."""
    columns, noise = declared.declare(table := Frame(frame), kinds), Noise(1, 1e-6, 2)
    curator = Curator(table, noise)
    for key in columns.keys:
        domain.limit_histories(curator, noise, key.name)
    return domain.measure_domain(curator, noise, columns, {}, 1).pieces[0]


def least_epsilon(base, planted, kinds, event, runs):
    """That the rates of the event prove, by Clopper and Pearson's bounds at 99%."""
    frames = base, pd.concat([base, planted], ignore_index=True)
    hits = np.array([sum(event(released(frame, kinds)) for _ in range(runs)) for frame in frames])
    hits = np.stack([hits, runs - hits])
    lo = np.nan_to_num(stats.beta.ppf(0.01, hits, runs - hits + 1))
    hi = np.nan_to_num(stats.beta.ppf(0.99, hits + 1, runs - hits), nan=1)
    return np.log(((lo - 1e-6).clip(1e-300) / hi[:, ::-1]).max())


LABELS = pd.DataFrame({"x": ["a", "b"] * 300, "id": range(600)})
NUMBERS = pd.DataFrame({"x": np.arange(3000) % 100})
PLANTS = {
    "lone label": (LABELS[["x"]], {"x": ["c"]}, {}, lambda found: '"c"' in found.cuts),
    "common label": (LABELS[["x"]], {"x": ["a"]}, {}, lambda found: found.counts[0] > 301),
    "extreme": (NUMBERS, {"x": [10**6]}, {}, lambda found: found.cuts[-1] > 100),
    "long history": (
        LABELS,
        {"x": ["a", "c"] * 250, "id": -1},
        {"id": "key"},
        lambda found: '"c"' in found.cuts or found.counts[0] > 305,
    ),
}


def audit(name, runs=150):
    base, planted, kinds, event = PLANTS[name]
    return least_epsilon(base, pd.DataFrame(planted), kinds, event, runs)


@pytest.mark.slow
@pytest.mark.parametrize("name", PLANTS)
def test_an_audit_finds_no_more_loss_than_epsilon(monkeypatch, name):
    seed_the_noise(monkeypatch)
    assert audit(name, 500 if name == "common label" else 150) < 1


@pytest.mark.slow
def test_the_audit_catches_a_tenth_of_the_noise(monkeypatch):
    seed_the_noise(monkeypatch, factor=0.1)
    assert audit("common label", 500) > 1


@pytest.mark.slow
def test_the_audit_catches_bounds_that_are_read_from_the_rows(monkeypatch):
    def leaky(ask, step, bounds, *rest, honest=domain.range_pieces):
        x = ask.curator._frame.cells(ask.name).known
        return honest(ask, step, [x.min(), x.max()], *rest)

    seed_the_noise(monkeypatch)
    monkeypatch.setattr(domain, "range_pieces", leaky)
    assert audit("extreme") > 1


@pytest.mark.slow
def test_the_audit_catches_histories_that_are_not_cut(monkeypatch):
    seed_the_noise(monkeypatch)
    monkeypatch.setattr(Curator, "cut", lambda *_: None)
    assert audit("long history") > 1
