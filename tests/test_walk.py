"""The one walk: its work follows the rows asked about, and it can be watched and stopped."""

import functools
import io
import signal
import sys
import threading

import jax
import numpy as np
import pandas as pd
import pytest

import jaxrfde as rf
from experiments.timings import curved_table
from jaxrfde import tables
from jaxrfde._chains import driver
from jaxrfde.tables._questions import asking

KEY = jax.random.key(0)
FRAME = pd.DataFrame(curved_table(40_000, 3), columns=[*"abc"]).round(2)
GAPS = FRAME.mask(np.random.default_rng(0).random(FRAME.shape) < 0.2)
QUESTIONS = {
    "log_prob": lambda **how: tables.log_prob(model(), FRAME, **how),
    "sample": lambda **how: tables.sample(KEY, model(), len(FRAME), **how),
    "predict": lambda **how: tables.predict(model(), FRAME[:1000], "a", **how),
    "impute": lambda **how: tables.impute(KEY, model(), GAPS[:5000], **how),
    "outliers": lambda **how: tables.outliers(KEY, FRAME[:5000], model=model(), **how),
}


@functools.cache
def model():
    return tables.fit(KEY, FRAME[:500], effort=0.01)


@pytest.fixture
def blocks(monkeypatch):
    """The size of each block that is walked."""
    model()
    sizes, walk = [], driver._walk_program
    watched = lambda *arrays, **how: sizes.append(how["size"]) or walk(*arrays, **how)
    monkeypatch.setattr(driver, "_walk_program", watched)
    return sizes


def test_the_work_follows_the_rows(blocks):
    scores = tables.log_prob(model(), FRAME)
    assert sum(blocks) < 1.05 * len(FRAME) * model().chains.members
    blocks.clear()
    assert tables.log_prob(model(), FRAME[7:8]) == pytest.approx(scores[7], abs=1e-4)
    assert blocks == [16] * model().chains.members


def test_one_program_answers_every_question(compilations):
    tables.sample(KEY, model(), 100)
    with compilations() as seen:
        tables.log_prob(model(), FRAME[:100])
        tables.predict(model(), FRAME[:3], "b")
        tables.impute(KEY, model(), GAPS[:100], draw=True)
        tables.sample(KEY, model(), 10, where={"a": slice(0, 1), "b": 0.5})
    assert not seen


@pytest.mark.parametrize("name", QUESTIONS)
def test_a_question_reports_its_progress_and_threads_change_nothing(name, monkeypatch):
    calls, expected = [], QUESTIONS[name]()
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    found = QUESTIONS[name](progress=lambda *call: calls.append(call))
    assert pd.DataFrame(found).equals(pd.DataFrame(expected))
    total = calls[0][1]
    assert total > 1
    assert calls[: total + 1] == [(done, total) for done in range(total + 1)]


@pytest.mark.parametrize(("quick", "is_shown"), [(0.001, True), (1000, False)])
def test_only_a_long_question_shows_a_bar(quick, is_shown, monkeypatch):
    model()
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(asking, "_QUICK", quick)
    QUESTIONS["log_prob"]()
    assert ("Scoring: 100%" in terminal.getvalue()) == is_shown


@pytest.mark.parametrize("threads", ["1", "2"])
def test_an_interrupt_stops_a_question(threads, blocks, monkeypatch, request):
    old = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell may ignore it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, old))
    monkeypatch.setenv("OMP_NUM_THREADS", threads)
    interrupt = lambda *_: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        tables.log_prob(model(), pd.concat([FRAME] * 10), progress=interrupt)
    assert sum(blocks) < 2 * len(FRAME)  # of 20


def test_a_number_beside_a_time_is_drawn_as_it_is_scored(rng):
    days = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(300, size=500), "D")
    frame = pd.DataFrame({"day": days, "count": rng.integers(400, size=500), "size": FRAME.a[:500]})
    drawn = tables.sample(KEY, tables.fit(KEY, frame, effort=0.01), 4000)
    assert (drawn["count"] % 2).mean() == pytest.approx(0.5, abs=0.05)
    assert (drawn["size"] % 1 == 0).sum() > 10


def test_a_table_model_is_a_pytree_of_its_own():
    leaves, structure = jax.tree.flatten(model())
    again = structure.unflatten([np.array(leaf) for leaf in leaves])
    assert tables.sample(KEY, again, 50).equals(tables.sample(KEY, model(), 50))
    with pytest.raises(TypeError, match="fitted on an array"):
        tables.kinds(rf.Ensemble(model()._centring, None, model().chains))


def test_arrays_are_filled_as_frames_are():
    filled = rf.impute(KEY, model(), GAPS[:50][["c", "a", "b"]])
    expected = tables.impute(KEY, model(), GAPS[:50])[["c", "a", "b"]]
    np.testing.assert_allclose(filled, expected, atol=1e-5)
    with pytest.raises(TypeError, match="can't be traced"):
        jax.jit(rf.impute)(KEY, model(), np.zeros((1, 3)))


def test_a_model_describes_its_table_and_draws_a_copy_in_parts():
    frame = FRAME[:500].assign(patient_id=np.arange(500) // 2 + 1000, c=["x", "y"] * 250)
    fitted = tables.fit(KEY, frame, kinds={"patient_id": "key"}, effort=0.01)
    assert tables.describe(fitted) == ([*"abc"], [*"abc"], None, None, {"c": ["x", "y"]}, [])
    holders = pd.Series(tables.holders(fitted, frame))
    assert holders.nunique() == 250
    assert (holders.groupby(frame.patient_id).nunique() == 1).all()
    parts = pd.concat(tables.sample(KEY, fitted, 100, after=k, plain=True) for k in (0, 100))
    assert parts.patient_id.tolist() == tables.sample(KEY, fitted, 200).patient_id.tolist()
    assert not parts.duplicated([*"abc"]).iloc[100:].all()
