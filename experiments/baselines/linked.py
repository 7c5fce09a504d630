"""Peers that copy linked tables."""

import numpy as np
import pandas as pd
from sklearn import tree

from experiments.baselines import apart
from experiments.linked import Frames, Link, Schema
from experiments.yardsticks import to_arrays


def shuffled(train: Frames, schema: Schema) -> Frames:
    """Real rows are dealt to owners at random, as perfect models of single tables would."""
    found, rng = dict(train), np.random.default_rng(0)
    for link in (link for t in train if t not in schema.keep for link in schema.owned_by(t)):
        keys = train[link.child][link.columns].sample(frac=1, random_state=rng, ignore_index=True)
        found[link.child] = train[link.child].assign(**keys)
    return found


def cart_with_parents(train: Frames, schema: Schema) -> Frames:
    """synthpop's method, given the owner's row and counts, the row's place and the row before.

    A link to a row that is no owner keeps its real key, which the new rows take in turn.
    """
    found, rng = dict(train), np.random.default_rng(0)

    def copy(table: str, owner: Link | None, given: list[np.ndarray], counts: np.ndarray) -> None:
        frame, children = train[table], schema.owned_by(table)
        keys = {c for link in schema.parsed if link.parent == table for c in link.key}
        keys -= {c for link in schema.parsed if link.child == table for c in link.columns}
        cells = frame.drop(columns=[*keys, *(owner.columns if owner else ())])
        for link in children:
            cells[f"#{link.child}"] = np.bincount(link.places(train), minlength=len(frame))
        (x,), is_label = to_arrays(cells)
        x, names = np.nan_to_num(x, nan=-1e9), list(cells)
        owners = [owner.places(train) if owner else np.arange(len(x))]
        owners.append(np.arange(len(counts)).repeat(counts))
        # The columns of one link come from one donor.
        leads = list(range(len(names)))
        for link in (link for link in schema.parsed if link.child == table):
            own = [names.index(name) for name in link.columns if name in names]
            leads = [min(lead, *own) if j in own else lead for j, lead in enumerate(leads)]
        donors = _donors(rng, x, is_label, leads, given, owners)
        made = {name: cells[name].to_numpy()[donors[:, j]] for j, name in enumerate(names)}
        laps, turns = np.divmod(np.arange(len(donors)), len(frame))
        for name in keys:
            made[name] = frame[name].to_numpy()[turns]
            made[name] = made[name] + 10**7 * laps if owner else made[name]
            if owner is None and len(children[0].key) > 1:  # or it could repeat
                made[name] = turns
        for name, key in zip(owner.columns, owner.key, strict=True) if owner else ():
            made[name] = found[owner.parent][key].to_numpy()[owners[1]]
        found[table] = pd.DataFrame(made)[list(frame)]
        for link in children:
            copy(link.child, link, [x, np.take_along_axis(x, donors, 0)], made[f"#{link.child}"])

    n = len(train[schema.subject])
    copy(schema.subject, None, [np.zeros((n, 1))] * 2, np.ones(n, int))
    return found


def _donors(
    rng: np.random.Generator,
    x: np.ndarray,
    is_label: np.ndarray,
    leads: list[int],
    given: list[np.ndarray],
    owners: list[np.ndarray],
) -> np.ndarray:
    """The real row of each new cell. `given` and `owners` are the real ones, and then the new."""
    order = np.argsort(owners[0], kind="stable")
    owners, values = (
        [owners[0][order], owners[1]],
        [x[order], np.zeros((len(owners[1]), len(leads)))],
    )
    places = [np.arange(len(each)) - each.searchsorted(each) for each in owners]

    def known(k: int, rows: np.ndarray, j: int) -> np.ndarray:
        before = values[k][rows - 1] * (places[k][rows, None] > 0)
        return np.c_[given[k][owners[k][rows]], places[k][rows], before, values[k][rows, :j]]

    trees, donors = [], np.zeros(values[1].shape, int)
    for j, y in enumerate(values[0].T):
        grower = tree.DecisionTreeClassifier if is_label[j] else tree.DecisionTreeRegressor
        inputs, y = known(0, np.arange(len(x)), j), y if is_label[j] else pd.Series(y).rank()
        leaves = (grown := grower(min_samples_leaf=5, random_state=0).fit(inputs, y)).apply(inputs)
        trees.append((grown, np.sort(leaves), leaves.argsort()))
    for place in range(places[1].max() + 1):
        rows = np.flatnonzero(places[1] == place)
        for j, (grown, leaves, by_leaf) in enumerate(trees):
            own = grown.apply(known(1, rows, j))
            picked = rng.integers(*(leaves.searchsorted(own, side) for side in ("left", "right")))
            donors[rows, j] = donors[rows, leads[j]] if leads[j] < j else by_leaf[picked]
            values[1][rows, j] = values[0][donors[rows, j], j]
    return order[donors]


def hma(train: Frames, schema: Schema) -> Frames | None:
    """It takes no composite key, kept table or circle of links. So it is given the links to owners
    alone, each as one column, and other keys are cells that it models.
    """
    frames = {name: frame.copy() for name, frame in train.items() if name not in schema.keep}
    owning = [link for table in frames for link in schema.owned_by(table)]
    for link in owning:
        frames[link.parent]["_row"] = np.arange(len(train[link.parent]))
        frames[link.child] = frames[link.child].drop(columns=link.columns)
        frames[link.child]["_owner"] = link.places(train)
    links = [Link(link.child, ["_owner"], link.parent, ["_row"]) for link in owning]
    if (found := apart.run_on_database(frames, links)) is None:
        return None
    for link in sorted(owning, key=lambda link: link.parent != schema.subject):
        parent, places = found[link.parent], Link(link.child, ["_owner"], link.parent, ["_row"])
        is_shared = lambda c: any(o.child == link.parent and c in o.columns for o in schema.parsed)  # noqa: B023
        for name, key in zip(link.columns, link.key, strict=True):
            if not is_shared(key):
                parent[key] = np.arange(len(parent))
            found[link.child][name] = parent[key].to_numpy()[places.places(found)]
    return train | {name: frame[list(train[name])] for name, frame in found.items()}
