"""A small residual network, held as one `(blocks, width, width)` array, as the optimiser wants.

The blocks are as many as the inputs fill, two hidden layers, and as many as the outputs fill. The
first input and the first unit of each layer are always 1, and stand in for biases.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._core.arrays import clamp, numpy_of, uniform

_HIDDEN_LAYERS = 2
_LIMIT = 30.0  # of the outputs that set a head, so that their exponentials are finite


def shape_of(inputs: int, outputs: int, width: int) -> tuple[int, int, int]:
    return -(-inputs // width) + _HIDDEN_LAYERS + -(-outputs // width), width, width


def random_network(seed: Array, inputs: int, outputs: int, width: int, variance: Array) -> Any:
    """One whose outputs are all 0. `variance` is the sum of the inputs'."""
    first, shape = -(-inputs // width), shape_of(inputs, outputs, width)
    draws = uniform(seed, numpy_of(seed).arange(math.prod(shape)).reshape(shape), variance.dtype)
    block = np.arange(shape[0])[:, None, None] - first
    fan_in = (block < 0) * variance + (block >= 0) * variance.dtype.type(width)
    return (2 * draws - 1) * (3 / fan_in) ** 0.5 * (block < _HIDDEN_LAYERS)


def run(network: Array, inputs: Array, outputs: int, precision: str | None = "highest") -> Array:
    """`(inputs, n)` to `(outputs, n)`."""
    last = last_layer(network, len(inputs), outputs)
    return jnp.matmul(last, hidden_units(network, inputs, precision), precision=precision)


def hidden_units(network: Array, inputs: Array, precision: str | None = "highest") -> Any:
    """`(inputs, n)` to `(width, n)`."""
    dot, width = lambda a, b: jnp.matmul(a, b, precision=precision), network.shape[-1]
    first, bias = -(-len(inputs) // width), np.eye(width, 1, dtype=inputs.dtype)
    h = dot(network[:first].reshape(-1, width)[: len(inputs)].T, inputs)
    h = bias + (1 - bias) * activation(h)
    for matrix in network[first : first + _HIDDEN_LAYERS]:
        h += (1 - bias) * activation(dot(matrix, h))
    return h


def last_layer(network: Array, inputs: int, outputs: int) -> Array:
    """`(outputs, width)`."""
    width = network.shape[-1]
    return network[-(-inputs // width) + _HIDDEN_LAYERS :].reshape(-1, width)[:outputs]


def layers_of(network: Any, inputs: int) -> tuple[Any, Any, Any]:
    """A row for each input; the hidden layers; and a row for each output, and perhaps some more."""
    width = network.shape[-1]
    first, hidden, last = np.split(network, -(-inputs // width) + np.array([0, _HIDDEN_LAYERS]))
    return first.reshape(-1, width)[:inputs], hidden, last.reshape(-1, width)


def from_layers(first: Any, hidden: Any, last: Any, width: int) -> np.ndarray:
    blocks = lambda a: np.pad(a, ((0, -len(a) % width), (0, 0))).reshape(-1, width, width)
    return np.concatenate([blocks(first), hidden, blocks(last)])


def for_head(outputs: Array, prior: Array) -> Array:
    return clamp(outputs, -_LIMIT, _LIMIT) + prior[:, None]


def activation(x: Array) -> Array:
    """Shaped like SiLU, with no exponential."""
    return 0.5 * x * (1 + x * lax.rsqrt(1 + x * x))
