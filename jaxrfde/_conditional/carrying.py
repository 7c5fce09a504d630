"""Carries an earlier conditional's networks and trees over to new inputs and a new head, in NumPy.

A fit that goes on from an earlier model surveys its own rows afresh. So an input may have another
place or gain than before, a label another code, and a spike another index.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrfde._conditional import network
from jaxrfde._conditional.head import GAP
from jaxrfde._conditional.inputs import BASE_INPUTS, EQUALS, FEATURES, WAVE, Inputs
from jaxrfde._conditional.mixture import SPIKES
from jaxrfde._conditional.numbers import Numbers

UNKNOWN = -3  # the earlier code of a label or a spike that is new


class Renaming(NamedTuple):
    """What the earlier model called each column, each of its codes, and the value 0."""

    columns: np.ndarray
    codes: np.ndarray  # (d, codes)
    zeros: np.ndarray


def spike_codes(new: Numbers, old: Numbers, zero: float) -> np.ndarray:
    """The earlier index of each of a number's spikes."""
    slack = new.step / 4 + 4 * np.finfo(new.spikes.dtype).eps * (abs(new.spikes) + abs(zero))
    is_same = (abs(new.spikes + zero - old.spikes[:, None]) <= slack) & np.isfinite(new.spikes)
    return np.where(is_same.any(0), is_same.argmax(0), UNKNOWN)


def carry_networks(old: Any, inputs: Any, head: Any, j: int, names: Renaming, size: int) -> Any:
    """`size` of the earlier conditional's, for column j."""
    width, before = old.networks.shape[-1], old.parents.inputs
    weights = _matches(before, inputs, names) * before.gain[:, None]
    mixing = weights / np.where(inputs.gain != 0, inputs.gain, 1)
    mixing[:, 0] = weights @ inputs.mean - weights.any(1) * before.gain * before.mean
    mixing[:BASE_INPUTS, :BASE_INPUTS] = np.eye(BASE_INPUTS)
    count = SPIKES if head.is_number else len(head.prior) - 1
    kept, codes = len(head.prior) - count, names.codes[j, :count]
    sources = np.append(np.arange(kept), np.where(codes >= 0, kept + codes, -1))

    def carry(blocks: np.ndarray) -> np.ndarray:
        first, hidden, last = network.layers_of(blocks, len(before.gain))
        last = last[sources] * (sources >= 0)[:, None]
        return network.from_layers(mixing.T @ first, hidden, last, width).astype(blocks.dtype)

    return np.stack([carry(old.networks[i % len(old.networks)]) for i in range(size)])


def carry_trees(old: Any, inputs: Inputs, names: Renaming) -> Any:
    """A split on an input that is no longer read sends all its rows left."""
    matches, tree = _matches(old.parents.tree_inputs, inputs, names), old.trees._layers
    matches[0] = np.eye(len(matches))[0]  # the prediction
    feature = matches.argmax(1).astype(np.int32)[tree.feature]
    threshold = np.where(matches.max(1)[tree.feature] > 0, tree.threshold, 2)
    tree = dataclasses.replace(tree, feature=feature, threshold=threshold)
    return dataclasses.replace(old.trees, _layers=tree)


def _matches(old: Inputs, new: Inputs, names: Renaming) -> np.ndarray:
    """`(old, new)`: how much of each new input an old one is, before their gains and means."""
    old, column = jax.tree.map(lambda a: a[:, None], old), new.column
    source = FEATURES * names.columns[column] + new.source % FEATURES
    is_coded = (new.form == EQUALS) & (new.shift > GAP)
    shift = np.where(is_coded, names.codes[column, (is_coded * new.shift).astype(int)], new.shift)
    is_alike = (old.source == source) & (old.form == new.form) & (old.rate == new.rate)
    # If time is counted from another day, a wave is a blend of the two that have its period.
    phase = 2 * np.pi * new.rate * (names.zeros[column] + new.shift - old.shift)
    share = np.where(new.form == WAVE, np.cos(phase), old.shift == shift)
    return share * (is_alike & (old.gain != 0) & (new.gain != 0))
