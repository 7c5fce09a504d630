"""The estimators that people tune today. Each may stop and select on the validation rows."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import paramax
from flowjax.bijections import RationalQuadraticSpline
from flowjax.distributions import Normal
from flowjax.flows import masked_autoregressive_flow
from jax import Array, lax
from sklearn.mixture import GaussianMixture

from jaxrfde._data.columns import SAMPLE_ROWS
from jaxrfde._data.prepare import survey
from jaxrfde._data.training import check_training
from jaxrfde._destructor.start import Curves, fit_curves

MOST_ROWS = 50_000  # for the mixture and KDE
_BATCH, _STEPS, _PATIENCE = 256, 12_000, 40


class Fitted(NamedTuple):
    log_prob: Callable[[np.ndarray], Any]
    sample: Callable[[int], Any]
    stages: Callable[[np.ndarray], Any] | None = None  # the scores of its parts


def gaussian(train: np.ndarray, valid: np.ndarray) -> Fitted:
    return mixture(train, valid, sizes=(1,))


def mixture(
    train: np.ndarray, valid: np.ndarray, sizes: tuple[int, ...] = (1, 4, 16, 32, 64)
) -> Fitted:
    rows = train[:MOST_ROWS].astype(float)
    models = [GaussianMixture(size, random_state=0).fit(rows) for size in sizes]
    best = max(models, key=lambda model: model.score(valid.astype(float)))
    return Fitted(lambda x: best.score_samples(x.astype(float)), lambda n: best.sample(n)[0])


def kde(train: np.ndarray, valid: np.ndarray) -> Fitted:
    """A Gaussian kernel, spherical or shaped like the data, at 14 bandwidths."""
    rows, d = train[:MOST_ROWS].astype(float), train.shape[1]

    def log_probs(x: np.ndarray, shape: np.ndarray, widths: np.ndarray) -> np.ndarray:
        centres, queries = (np.linalg.solve(shape, a.T).T for a in (rows, x))
        lengths, blocks = (centres**2).sum(1), []
        for block in np.array_split(queries, -(-len(x) // 32)):
            squares = (block**2).sum(1)[:, None] - 2 * block @ centres.T + lengths
            nearest = squares.min(1)
            excess = (squares - nearest[:, None]).astype(np.float32)
            rates = -0.5 / widths**2
            sums = [np.exp(np.maximum(excess * np.float32(rate), -80)).mean(1) for rate in rates]
            blocks.append(np.log(sums) + np.outer(rates, nearest))
        normaliser = d * np.log(widths * np.sqrt(2 * np.pi)) + np.linalg.slogdet(shape)[1]
        return np.hstack(blocks) - normaliser[:, None]

    shapes, widths = [np.eye(d), np.linalg.cholesky(np.cov(rows.T))], np.geomspace(0.005, 1, 14)
    scores = np.array([log_probs(valid[:1500], shape, widths).mean(1) for shape in shapes])
    i, j = np.unravel_index(scores.argmax(), scores.shape)
    rng = np.random.default_rng(0)
    return Fitted(
        lambda x: log_probs(x, shapes[i], widths[[j]])[0],
        lambda n: rng.choice(rows, n) + widths[j] * rng.normal(size=(n, d)) @ shapes[i].T,
    )


def maf(train: np.ndarray, valid: np.ndarray) -> Fitted:
    return flows(train, valid, splines=False)[0]


def spline_flow(train: np.ndarray, valid: np.ndarray) -> Fitted:
    return flows(train, valid, splines=True)[0]


def three_spline_flows(train: np.ndarray, valid: np.ndarray) -> Fitted:
    """The mean of three, each given the smooth column maps that `fit` uses."""

    @jax.jit
    def fit_maps(x: Array) -> Curves:
        domain = survey(check_training(x, None, None, 0.0), SAMPLE_ROWS).domain
        # A flow has no power-law tail to fall back on, so a curve that straightens would cost it.
        return dataclasses.replace(fit_curves(domain, x, jnp.ones(len(x))), ends=None)

    curves = fit_maps(train)
    members = flows(curves.scores(train)[0], curves.scores(valid)[0], splines=True, count=3)

    def log_prob(x: np.ndarray) -> Array:
        z, log_slope = curves.scores(x)
        scores = jnp.stack([member.log_prob(z) for member in members])
        return jax.nn.logsumexp(scores, 0) - np.log(3) + log_slope.sum(1)

    def sample(n: int) -> Array:
        return curves.values(jnp.concatenate([m.sample(-(-n // 3)) for m in members])[:n])

    return Fitted(log_prob, sample)


def flows(train: np.ndarray, valid: np.ndarray, *, splines: bool, count: int = 1) -> list[Fitted]:
    """flowjax's autoregressive flows: 8 layers, 64 wide and 2 deep, kept at their best epoch."""
    n, d = train.shape
    batches = n // _BATCH
    epochs = int(np.clip(_STEPS // batches, 12, 300))
    adam = optax.adam(optax.cosine_decay_schedule(2e-3, epochs * batches))
    optimiser = optax.apply_if_finite(optax.chain(optax.clip_by_global_norm(5.0), adam), 100)

    def build(key: Array) -> tuple[Any, Any]:
        spline = RationalQuadraticSpline(knots=8, interval=4) if splines else None
        flow = masked_autoregressive_flow(
            key, base_dist=Normal(jnp.zeros(d)), transformer=spline, nn_width=64, nn_depth=2
        )
        is_frozen = lambda leaf: isinstance(leaf, paramax.NonTrainable)
        return eqx.partition(flow, eqx.is_inexact_array, is_leaf=is_frozen)

    @eqx.filter_jit
    def log_prob(weights: Any, rest: Any, x: Array) -> Array:
        return paramax.unwrap(eqx.combine(weights, rest)).log_prob(x)

    @eqx.filter_jit
    def sample(weights: Any, rest: Any, n: int) -> Array:
        return paramax.unwrap(eqx.combine(weights, rest)).sample(jax.random.key(0), (n,))

    @eqx.filter_jit
    def epoch(state: tuple[Any, Any], rest: Any, key: Array, x: Array) -> tuple[Any, Any]:
        def step(state: tuple[Any, Any], rows: Array) -> tuple[tuple[Any, Any], None]:
            gradient = jax.grad(lambda w: -log_prob(w, rest, x[rows]).mean())(state[0])
            change, moments = optimiser.update(gradient, state[1])
            return (optax.apply_updates(state[0], change), moments), None

        order = jax.random.permutation(key, n)[: batches * _BATCH]
        return lax.scan(step, state, order.reshape(batches, _BATCH))[0]

    def train_one(seed: int) -> Fitted:
        build_key, order_key = jax.random.split(jax.random.key(seed))
        best, rest = build(build_key)
        state, best_score, best_epoch = (best, optimiser.init(best)), -np.inf, 0
        for i in range(epochs):
            state = epoch(state, rest, jax.random.fold_in(order_key, i), rows)
            score = float(log_prob(state[0], rest, held_out).mean())
            if score > best_score:
                best, best_score, best_epoch = state[0], score, i
            if i - best_epoch > _PATIENCE:
                break
        return Fitted(
            lambda x: log_prob(best, rest, jnp.asarray(x)), lambda n: sample(best, rest, n)
        )

    rows, held_out = jnp.asarray(train), jnp.asarray(valid)
    return [train_one(seed) for seed in range(count)]
