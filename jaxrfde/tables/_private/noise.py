"""OpenDP's mechanisms, and the account of what they spend. docs/privacy.md has the proof.

The budget is rho, of zero-concentrated differential privacy, which adds up over the queries.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrfde._core.extras import needs_extra

with needs_extra("private", "epsilon"):
    from opendp import combinators, domains, measurements, measures, metrics, mod

_FOR_THRESHOLDS = 0.25  # of delta. The rest turns rho into epsilon
_SLACK = 1 - 1e-6  # so that no rounding of a sum overspends


class Charge(NamedTuple):
    purpose: str
    rho: float
    delta: float


class Noise:
    """Each method takes exact answers, of which one holder moves at most `reach` rows.

    `deviation` is the noise's, for each such row. A query costs `cost(deviation)`.
    """

    def __init__(self, epsilon: float, delta: float, thresholds: int) -> None:
        """At most so many queries will have a threshold."""
        mod.enable_features("contrib")
        self.rho = _SLACK * _largest_rho(epsilon, (1 - _FOR_THRESHOLDS) * delta)
        self._delta, self._thresholds = _SLACK * _FOR_THRESHOLDS * delta, thresholds
        self.charges: list[Charge] = []
        self.purpose = ""  # under which the next queries are listed

    @property
    def left(self) -> float:
        return self.rho - math.fsum(charge.rho for charge in self.charges)

    def counts(self, counts: np.ndarray, reach: int, deviation: float) -> np.ndarray:
        """With discrete Gaussian noise."""
        space = domains.vector_domain(_integers()), metrics.l2_distance("i64")
        mechanism = measurements.make_gaussian(*space, reach * deviation)
        self._charge(mechanism.map(reach))
        return np.array(mechanism(counts.tolist()), float)

    def common(
        self, counts: Mapping[tuple, int], reach: int, deviation: float, least: int
    ) -> dict[tuple, int]:
        """The values whose noisy counts pass a threshold, of at least `least`, with those counts.

        They are sorted, since their order in the table would tell of the rows.
        One holder may alone be why a value is there at all, so the chance that it passes is paid
        from delta.
        """
        metric = metrics.l02inf_distance(metrics.absolute_distance("i64"))
        space = domains.map_domain(_integers(), _integers()), metric
        at = lambda least: measurements.make_gaussian_threshold(*space, reach * deviation, least)
        loss = lambda least: at(least).map((reach, reach, reach))
        is_safe = lambda least: loss(least)[1] <= self._delta / self._thresholds
        safe = mod.binary_search(is_safe, (reach + 1, math.ceil(reach * (40 * deviation + 2))))
        self._charge(*loss(safe))
        # OpenDP's delta is for counts above the threshold, but one that equals it is released too.
        passed = at(max(safe + 1, least))(dict(enumerate(counts.values())))
        named = ((value, passed[i]) for i, value in enumerate(counts) if i in passed)
        return dict(sorted(named, key=repr))

    def highest(self, scores: Sequence[int], reach: int, deviation: float) -> int:
        """The place of about the highest, by the exponential mechanism."""
        space = domains.vector_domain(_integers()), metrics.linf_distance("i64")
        zcdp = measures.zero_concentrated_divergence()
        mechanism = measurements.make_noisy_max(*space, zcdp, reach * deviation)
        self._charge(mechanism.map(reach))
        return mechanism(list(scores))

    def _charge(self, rho: float, delta: float = 0.0) -> None:
        spent = math.fsum(charge.delta for charge in self.charges) + delta
        if rho > self.left or spent * _SLACK > self._delta:
            raise RuntimeError("a query would overspend the privacy budget")
        self.charges.append(Charge(self.purpose, rho, delta))


def cost(deviation: float) -> float:
    return 0.5 / deviation**2


def deviation_for(rho: float) -> float:
    """At which a query costs just under this."""
    return (0.5 / rho) ** 0.5 / _SLACK


def _integers() -> Any:
    return domains.atom_domain(T="i64")


def _largest_rho(epsilon: float, delta: float) -> float:
    space = _integers(), metrics.absolute_distance("i64")

    def is_private(deviation: float) -> bool:
        gaussian = measurements.make_gaussian(*space, deviation)
        return combinators.make_zCDP_to_approxDP(gaussian).map(1).delta(epsilon) <= delta

    return cost(mod.binary_search(is_private, (0.5 / epsilon**0.5, 20 / min(epsilon, 1))))
