"""What the tests of privacy share: a table of every sort of column, and seeded noise."""

import functools

import jax
import numpy as np
import pandas as pd

from jaxrfde import tables
from jaxrfde.tables._private import fitting, noise

KEY = jax.random.key(0)
COUNTY = {"ash": "north", "bay": "north", "cove": "south", "dale": "west"}


def patients(n, seed=0):
    rng = np.random.default_rng(seed)
    age, town = rng.integers(18, 80, n), rng.choice([*COUNTY], n, p=[0.4, 0.3, 0.2, 0.1])
    fee = np.where(rng.random(n) < 0.3, 0, rng.lognormal(age / 40 + 3, 0.3).round(2))
    columns = {
        "age": age,
        "town": town,
        "fee": np.where(rng.random(n) < 0.1, np.nan, fee),
        "sick": rng.random(n) < age / 100,
        "seen": pd.Timestamp("2021-03-01") + pd.to_timedelta(rng.integers(700, size=n), "D"),
    }
    return pd.DataFrame(columns)


class _Seeded:
    """One of OpenDP's mechanisms, with its own account but NumPy's noise."""

    def __init__(self, mechanism, sample):
        self.map, self._sample = mechanism.map, sample

    def __call__(self, exact):
        return self._sample(exact)


def seed_the_noise(monkeypatch, seed=0, factor=1.0):
    """`factor` scales the noise behind the accountant's back. Gives the list of what is run."""
    rng, calls = np.random.default_rng(seed), []

    def gaussian(exact, scale):
        return (
            np.rint(np.add(exact, rng.normal(0, factor * scale, len(exact)))).astype(int).tolist()
        )

    def threshold(exact, scale, least):
        noisy = zip(exact, gaussian([*exact.values()], scale), strict=True)
        return {place: count for place, count in noisy if count >= least}

    def noisy_max(scores, _, scale):
        return int(np.argmax(scores + rng.gumbel(0, factor * scale, len(scores))))

    def make(name, real, sample, domain, metric, *settings):
        def run(exact):
            calls.append((name, *settings))
            return sample(exact, *settings)

        return _Seeded(real(domain, metric, *settings), run)

    samplers = {"gaussian": gaussian, "gaussian_threshold": threshold, "noisy_max": noisy_max}
    makers = {
        f"make_{name}": functools.partial(make, name, _REAL[name], sample)
        for name, sample in samplers.items()
    }
    # Finding rho draws nothing, and needs the real ones.
    monkeypatch.setattr(noise, "_largest_rho", lambda *budget: _rho(monkeypatch, *budget))
    for name, maker in makers.items():
        monkeypatch.setattr(noise.measurements, name, maker)
    return calls


_NAMES = "gaussian", "gaussian_threshold", "noisy_max"
_REAL = {name: getattr(noise.measurements, f"make_{name}") for name in _NAMES}
_LARGEST_RHO, _RHOS = noise._largest_rho, {}


def _rho(monkeypatch, *budget):
    if budget not in _RHOS:
        with monkeypatch.context() as patch:
            patch.setattr(noise.measurements, "make_gaussian", _REAL["gaussian"])
            _RHOS[budget] = _LARGEST_RHO(*budget)
    return _RHOS[budget]


def made_up(monkeypatch, frame, **settings):
    """A private fit as far as its made-up rows: their schema, and them as a frame."""
    monkeypatch.setattr(fitting, "fit_encoded", lambda key, encoded, options: encoded)
    encoded = tables.fit(KEY, frame, **{"epsilon": 1} | settings)
    schema, rng = encoded.schema, np.random.default_rng(0)
    plain = [codec.decode(x, rng) for codec, x in zip(schema.codecs, encoded.x.T, strict=True)]
    return schema, schema.frame(plain, lambda key: key.make_up(len(encoded.x), 0))
