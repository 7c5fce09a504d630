"""A small residual network, held as one `(blocks, width, width)` array, as the optimiser wants.

The blocks are as many as the inputs fill, two hidden layers, and as many as the outputs fill. The
first input and the first unit of each layer are always 1, and stand in for biases.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._triangular.network import activation

_HIDDEN_LAYERS = 2


def network_shape(inputs: int, outputs: int, width: int) -> tuple[int, int, int]:
    return -(-inputs // width) + _HIDDEN_LAYERS + -(-outputs // width), width, width


def random_network(uniform: Array, inputs: int, variance: Array) -> Array:
    """Whose outputs are all 0. `variance` is the sum of the inputs'."""
    width = uniform.shape[-1]
    block = np.arange(len(uniform))[:, None, None] - -(-inputs // width)
    fan_in = jnp.where(block < 0, variance, width).astype(uniform.dtype)
    return jnp.where(block < _HIDDEN_LAYERS, (2 * uniform - 1) * jnp.sqrt(3 / fan_in), 0)


def run(network: Array, inputs: Array, outputs: int, precision: str | None = "highest") -> Array:
    """`(inputs, n)` to `(outputs, n)`."""
    dot, width = lambda a, b: jnp.matmul(a, b, precision=precision), network.shape[-1]
    first, is_bias = -(-len(inputs) // width), np.arange(width)[:, None] == 0
    h = dot(network[:first].reshape(-1, width)[: len(inputs)].T, inputs)
    h = jnp.where(is_bias, 1, activation(h))
    for matrix in network[first : first + _HIDDEN_LAYERS]:
        h = jnp.where(is_bias, 1, h + activation(dot(matrix, h)))
    return dot(network[first + _HIDDEN_LAYERS :].reshape(-1, width)[:outputs], h)
