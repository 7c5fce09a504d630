"""The four shared databases, their halves, and how a copy of one is judged."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from experiments import yardsticks
from experiments.harness import data_file

Frames = dict[str, pd.DataFrame]
_COMMON, _MOST_LABELS, _LEAST_KNOWN = 3, 250, 20


class Link(NamedTuple):
    child: str
    columns: list[str]
    parent: str
    key: list[str]

    @classmethod
    def read(cls, text: str) -> "Link":
        (child, columns), (parent, key) = (end.split(".") for end in text.split(" -> "))
        return cls(child, columns.split(","), parent, key.split(","))

    def places(self, frames: Frames) -> np.ndarray:
        """Each child's row in the parent, or -1."""
        rows = lambda table, names: frames[table][names].astype(object).itertuples(False, None)
        known = {key: i for i, key in reversed([*enumerate(rows(self.parent, self.key))])}
        return np.array([known.get(key, -1) for key in rows(self.child, self.columns)], int)


class Schema(NamedTuple):
    """As `tables.fit` takes it."""

    links: list[str]
    subject: str
    keep: list[str]

    @property
    def parsed(self) -> list[Link]:
        return list(map(Link.read, self.links))

    def owned_by(self, table: str) -> list[Link]:
        firsts = {link.child: link for link in self.parsed[::-1]}
        return [
            link for link in firsts.values() if link.parent == table and link.child != self.subject
        ]


def load(folder: Path | None, name: str) -> tuple[Frames, Schema]:
    path = data_file(folder, f"databases/{name}/schema.json")
    about, frames = json.loads(path.read_text()), {}
    for file in sorted(path.parent.glob("*.csv.gz")):
        dates = about["dates"].get(table := file.name.split(".")[0], False)
        frames[table] = pd.read_csv(
            file, parse_dates=dates, date_format="ISO8601", keep_default_na=False, na_values=[""]
        )
    return frames, Schema(about["links"], about["subject"], about["keep"])


def halves(frames: Frames, schema: Schema) -> list[Frames]:
    """Of whole subjects. A key that leads into the other half becomes a gap."""

    def of(subjects: pd.DataFrame) -> Frames:
        half, waiting = frames | {schema.subject: subjects}, schema.owned_by(schema.subject)
        for link in waiting:
            half[link.child] = half[link.child][link.places(half) >= 0].reset_index(drop=True)
            waiting += schema.owned_by(link.child)
        for link in schema.parsed:
            if (is_lost := link.places(half) < 0).any():
                half[link.child] = half[link.child].assign(
                    **{name: half[link.child][name].mask(is_lost) for name in link.columns}
                )
        return half

    return list(map(of, yardsticks.split(frames[schema.subject])))


def judge(schema: Schema, *copies: Frames) -> dict[str, float]:
    """Of the training half, the test half and the copy, by a summary of each subject."""
    arrays, is_label = _summaries(schema, copies, schema.subject)
    is_known = np.all([(x == x).sum(0) >= _LEAST_KNOWN for x in arrays[:2]], 0)
    arrays, is_label = [x[:, is_known] for x in arrays], is_label[is_known]
    return {
        "detection": yardsticks.detection_auc(*arrays[1:], is_label),
        "nearer": yardsticks.share_nearer(*arrays, is_label),
    }


def _cells(schema: Schema, frames: Frames, table: str) -> pd.DataFrame:
    """Without made-up keys, and with the cells of the rows that it refers to but isn't owned by."""

    def without_keys(name: str, links: list[Link]) -> pd.DataFrame:
        keys = {
            c for link in links for end, names in (link[:2], link[2:]) if end == name for c in names
        }
        is_id = lambda c: c.lower() == "id" or c.lower().endswith("_id") or c.startswith("id_")
        return frames[name][
            [c for c in frames[name] if c not in keys and not is_id(c)]
        ].reset_index(drop=True)

    parts = [
        without_keys(table, [link for link in schema.parsed if link.parent not in schema.keep])
    ]
    for i, link in enumerate(schema.parsed):
        if link.child == table and link not in schema.owned_by(link.parent):
            named = without_keys(link.parent, schema.parsed).reindex(link.places(frames))
            parts.append(named.reset_index(drop=True).add_prefix(f"{i}."))
    return pd.concat(parts, axis=1)


def _summaries(
    schema: Schema, copies: tuple[Frames, ...], table: str
) -> tuple[list[np.ndarray], np.ndarray]:
    """A row's cells; and its children's count, means, ranges, and commonest and distinct labels."""
    arrays, is_label = yardsticks.to_arrays(*(_cells(schema, frames, table) for frames in copies))
    is_used = ~is_label | (np.nan_to_num(np.vstack(arrays)).max(0) < _MOST_LABELS)
    arrays, is_label = [x[:, is_used] for x in arrays], is_label[is_used]
    for link in schema.owned_by(table):
        children, are_labels = _summaries(schema, copies, link.child)
        top = lambda j, real=children[0]: pd.Series(real[:, j]).value_counts().index[:_COMMON]
        common = [(j, code) for j in np.flatnonzero(are_labels) for code in top(j)]
        for i, (frames, x) in enumerate(zip(copies, children, strict=True)):
            shares = np.column_stack(
                [*(x[:, j] == code for j, code in common), np.isnan(x).mean(1)]
            )
            shares, numbers, labels = (
                pd.DataFrame(part).groupby(link.places(frames))
                for part in (shares, x[:, ~are_labels], x[:, are_labels])
            )
            parts = (
                shares.size(),
                shares.mean(),
                numbers.mean(),
                numbers.max() - numbers.min(),
                labels.nunique(),
            )
            added = pd.concat(parts, axis=1).reindex(range(len(arrays[i]))).to_numpy(float)
            arrays[i] = np.hstack([arrays[i], added])
        is_label = np.pad(is_label, (0, arrays[0].shape[1] - len(is_label)))
    return arrays, is_label
