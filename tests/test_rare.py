"""What few rows show, and what few draws meet."""

import jax
import numpy as np
import pandas as pd
import pytest

from jaxrfde import tables

KEY = jax.random.key(0)
pytestmark = pytest.mark.slow


def test_a_small_class_keeps_its_share_and_its_spread(rng):
    is_fraud, names = np.arange(8000) < 16, ["amount", "speed"]
    frame = pd.DataFrame({name: rng.normal(size=8000) + 4 * is_fraud for name in names})
    frame = frame.assign(age=rng.normal(size=8000), is_fraud=is_fraud)
    model = tables.fit(KEY, frame, effort=0.3)
    assert tables.probability(KEY, model, {"is_fraud": True}) == pytest.approx(0.002, rel=0.1)
    drawn, real = tables.sample(KEY, model, 2000, where={"is_fraud": True}), frame[is_fraud]
    np.testing.assert_allclose(drawn[names].mean(), real[names].mean(), atol=0.5)
    np.testing.assert_allclose(drawn[names].std(), 1, atol=0.3)


def test_a_hard_condition_gives_good_rows_or_an_error(rng):
    """Each gauge reads a sum of the sources, so each that is fixed leaves them less room."""
    sources, mixing = rng.normal(size=(2000, 4)), rng.normal(size=(4, 4))
    gauges = sources @ mixing + 0.05 * rng.normal(size=(2000, 4))
    frame = pd.DataFrame(np.c_[sources, gauges], columns=[*"abcdwxyz"])
    model = tables.fit(KEY, frame, effort=0.3)
    drawn = tables.sample(KEY, model, 200, where=frame.loc[0, [*"wx"]].to_dict())
    assert not drawn.duplicated().any()
    np.testing.assert_allclose(drawn[[*"abcd"]].mean() @ mixing[:, :2], gauges[0, :2], atol=0.2)
    drawn = tables.sample(KEY, model, 20_000, where=frame.loc[0, [*"wxyz"]].to_dict())
    assert not drawn.duplicated().any()
    np.testing.assert_allclose(drawn[[*"abcd"]].mean() @ mixing, gauges[0], atol=0.3)
    # No chain can meet it evenly, if all take its columns last.
    alike = model.with_chains(model.chains.only(np.zeros(model.chains.members, int)))
    last = frame.columns[np.asarray(alike.chains.orders[0, 3:])]
    with pytest.raises(ValueError, match=r"too few draws meet the condition on \[.* fewer"):
        tables.sample(KEY, alike, 20_000, where=frame.loc[0, last].to_dict())
