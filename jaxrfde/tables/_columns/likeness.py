"""Orders very many labels so that neighbours are alike, since networks see only their buckets."""

from collections.abc import Iterator, Sequence

import numpy as np

from jaxrfde._conditional.labels import MOST_BUCKETS

_FLAGS = 32  # of another category's commonest labels
_LEAST_RELIABILITY = 0.5  # of a typical label's mean; below that, the order would record noise
_MOST_TRAITS = 64


def by_likeness(
    codes: np.ndarray, count: int, others: Sequence[tuple[np.ndarray, bool]]
) -> np.ndarray:
    """An order of so many labels. `others` has each other column, and whether it is a category."""
    sizes = np.bincount(codes, minlength=count)
    found = [_means(codes, sizes, trait) for column in others for trait in _traits(*column)]
    found = sorted((means for means in found if means is not None), key=np.var)[-_MOST_TRAITS:]
    if not found:
        return np.argsort(-sizes, kind="stable")
    return _bisected(np.stack(found, 1), sizes)


def _traits(column: np.ndarray, is_category: bool) -> Iterator[np.ndarray]:
    """Each lies between 0 and 1."""
    values, codes, counts = np.unique(column, return_inverse=True, return_counts=True)
    if is_category:
        yield from (codes == code for code in np.argsort(-counts, kind="stable")[:_FLAGS])
        return
    yield np.isnan(column)
    yield np.where(np.isnan(values), 0.5, (counts.cumsum() - counts / 2) / len(codes))[codes]


def _means(codes: np.ndarray, sizes: np.ndarray, trait: np.ndarray) -> np.ndarray | None:
    """Each label's, shrunk by an analysis of variance; or None, if labels hardly differ in it."""
    trait, is_used = trait - trait.mean(), sizes > 0
    sums, total = np.bincount(codes, trait, len(sizes)), trait @ trait
    within = max(total - (sums**2 / sizes.clip(1)).sum(), 0) / max(len(codes) - is_used.sum(), 1)
    between = total / len(codes) - within
    if between <= _LEAST_RELIABILITY * (between + within / np.median(sizes[is_used])) + 1e-12:
        return None
    return sums / (sizes + within / between + 1e-9)


def _bisected(means: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Cuts the labels in two along their main axis, again and again, down to single buckets."""
    pending, done, least = [np.arange(len(sizes))], [], sizes.sum() / MOST_BUCKETS
    while pending:
        labels = pending.pop()
        centred = means[labels] - means[labels].mean(0)
        along = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1]
        labels, along = labels[along.argsort(kind="stable")], np.sort(along)
        if sizes[labels].sum() <= 2 * least or along[-1] - along[0] < 1e-9:
            done.append(labels)
            continue
        before = np.arange(1, len(labels))
        cut = 1 + (along.cumsum()[:-1] ** 2 / (before * before[::-1])).argmax()
        pending += [labels[cut:], labels[:cut]]
    return np.concatenate(done)
