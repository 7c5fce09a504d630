"""What a privacy officer files: intervals, attribute inference, utility, and legible plots."""

import re
from importlib import metadata

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LogisticRegression

from jaxrfde import tables
from jaxrfde.tables._columns.frames import Frame
from jaxrfde.tables._columns.inference import Request
from jaxrfde.tables._encoding import encode_frame
from jaxrfde.tables._reports import nearness, utility
from jaxrfde.tables._reports.intervals import of_share

KEY = jax.random.key(0)


def people(n, seed, slope=1.0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 4))
    frame = pd.DataFrame(x.round(3), columns=[*"abcd"])
    frame["pay"] = (2 * slope * x[:, 0] - x[:, 1] + rng.normal(size=n)).round(3)
    return frame.assign(
        ill=rng.logistic(size=n) < 2 * slope * x[:, 0], secret=rng.choice([*"wxyz"], n)
    )


REAL, FRESH, HELD = (people(800, seed) for seed in range(3))


def test_a_shares_interval_is_wilsons():
    for hits in (0, 3, 40):
        wanted = stats.binomtest(hits, 40).proportion_ci(method="wilson")
        assert of_share(hits / 40, 40)[1:] == pytest.approx(wanted, abs=1e-4)


def test_intervals_cover_chance_for_fresh_rows(rng):
    def covers():
        points = [rng.normal(size=(n, 3)) for n in (200, 300, 60)]
        scores = nearness.nearer_share(*points), nearness.membership_auc(*points)
        return [score.lo <= 0.5 <= score.hi for score in scores]

    assert (np.mean([covers() for _ in range(150)], 0) > 0.9).all()


def test_a_secret_that_is_copied_beside_blurred_cells_is_inferred_for_members_alone(rng):
    blurred = REAL.copy()
    blurred[[*"abcd"]] += rng.normal(0, 0.05, (len(REAL), 4))
    report = tables.compare(KEY, REAL, blurred, holdout=HELD)
    secret = report.inference.set_index("column").loc["secret"]
    assert secret.members > 0.95 and secret.strangers == pytest.approx(0.25, abs=0.05)
    assert secret.lo < secret.advantage < secret.hi and secret.lo > 0.6
    assert "more of members than of strangers" in report.verdict


def test_an_honest_copy_tells_as_much_of_strangers_and_teaches_as_well():
    report = tables.compare(KEY, REAL, FRESH, holdout=HELD, target="ill")
    assert abs(report.inference.advantage).max() < 0.08 and "for members: none" in str(report)
    assert report.inference.set_index("column").strangers["ill"] > 0.6
    assert all(lo <= getattr(report, name) <= hi for name, (lo, hi) in report.intervals.items())
    utility, page = report.utility, report._repr_html_()
    assert utility.metric == "AUC" and utility.real.lo < utility.other.value < utility.real.hi
    x = pd.get_dummies(REAL.drop(columns="ill"), drop_first=True) * 1.0
    wanted = LogisticRegression(C=1e6, tol=1e-8).fit(x, REAL.ill).coef_[0, 1] * REAL.b.std()
    assert abs(utility.coefficients[1].real.value) == pytest.approx(abs(wanted), abs=0.002)
    assert metadata.version("jaxrfde") in page and "outside any guarantee" in page
    assert "Threshold" in page and all(f"<td>{name}</td>" in page for name in REAL)


def test_a_copy_that_weakens_a_relation_or_lacks_a_label_is_shown_to():
    weak = people(800, 1, slope=0.3).replace({"secret": {"z": "w"}})
    utility = tables.compare(KEY, REAL.drop(columns="ill"), weak, target="pay").utility
    terms = {each.term: each for each in utility.coefficients}
    assert terms["a"].real.lo < 2 * REAL.a.std() < terms["a"].real.hi
    assert terms["a"].real.hi - terms["a"].real.lo == pytest.approx(2 * 1.96 / 800**0.5, rel=0.15)
    assert not terms["a"].agrees and utility.other.hi < utility.real.lo and not utility.is_unseen
    assert np.isnan(terms["secret: z"].other.value) and not terms["secret: z"].agrees
    with pytest.raises(ValueError, match="target 'x' is not among"):
        tables.compare(KEY, REAL, FRESH, target="x")


def test_coefficients_of_two_samples_of_one_source_agree_nineteen_times_in_twenty():
    schema = encode_frame(Frame(REAL), Request({})).schema
    pair = lambda seed: [schema.encode(Frame(people(500, 2 * seed + k))) for k in (0, 1)]
    for target in map(schema.index, ("pay", "ill")):
        fits = [utility._regressions(schema.codecs, pair(seed), target)[1] for seed in range(60)]
        assert np.mean([each.agrees for fit in fits for each in fit]) == pytest.approx(
            0.95, abs=0.03
        )


def test_every_column_is_plotted_legibly(rng):
    n = 2000
    frame = pd.DataFrame(rng.normal(size=(n, 12))).add_prefix("x")
    frame["flag"], frame["year"] = rng.integers(2, size=n), rng.integers(1950, 2010, n)
    frame["gain"] = rng.lognormal(7, 2, n).round() * (rng.random(n) < 0.3)
    frame["wealth"] = rng.lognormal(7, 2, n)
    report = tables.compare(KEY, frame[:1000], frame[1000:])
    plots = {plot.name: plot for plot in report._details.histograms}
    assert set(plots) == set(frame) and plots["flag"].places == ["0", "1"]
    assert plots["gain"].places[0] == "0" and len(plots["gain"].places) > 5
    assert plots["wealth"].shares[0].max() < 0.3 and plots["wealth"].shares[
        0
    ].sum() == pytest.approx(1)
    ticks = re.findall(r">([\d,]+)</text>", report._repr_html_().split("<b>year</b>")[1])[:3]
    assert all(re.fullmatch(r"(19|20)\d\d", tick) for tick in ticks) and len(ticks) == 3


@pytest.mark.filterwarnings("ignore:column")
def test_a_report_says_when_rows_were_taken_for_one_holder():
    real, other = (frame.assign(patient_id=frame.index // 4) for frame in (REAL, FRESH))
    assert "share 'patient_id' are one holder, so 200 real" in str(tables.compare(KEY, real, other))
