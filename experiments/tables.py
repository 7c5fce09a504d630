"""Compares `fit` with tuned peers on ten real tables, and prints the tables of docs/fit.md."""

import functools

import numpy as np

from experiments import ours
from experiments.baselines import densities
from experiments.comparison import TABLES, load, measure
from experiments.harness import options, print_table

SINGLE_PEERS = {
    "Gaussian": "gaussian",
    "Mixture": "mixture",
    "KDE": "kde",
    "MAF": "maf",
    "Spline flow": "spline_flow",
}
PEERS = SINGLE_PEERS | {"Three flows": "three_spline_flows"}
EFFORTS = {"`effort=0.25`": 0.25, "`fit`": 1.0, "`effort=4`": 4.0}
METHODS = {
    **{title: (name, getattr(densities, name)) for title, name in PEERS.items()},
    **{t: (f"fit_{e:g}", functools.partial(ours.fit, effort=e)) for t, e in EFFORTS.items()},
    "Trees alone": ("trees_alone", ours.trees_alone),
}
Results = dict[str, dict[str, dict[str, np.ndarray]]]  # by table, method and measure


def lead(results: dict, method: str, rivals: list[str]) -> np.ndarray:
    """On each test row, over the rival that does best on the test rows."""
    best = max((results[name]["test"] for name in rivals), key=np.mean)
    return results[method]["test"].astype(float) - best


def with_error(differences: np.ndarray) -> str:
    return f"{differences.mean():+.2f} ± {differences.std(ddof=1) / len(differences) ** 0.5:.2f}"


def print_accuracy(results: Results, widths: dict[str, int]) -> None:
    shown, rivals = [*PEERS, "`fit`"], [list(SINGLE_PEERS), ["Three flows"]]
    print_table(
        ["Table", "d", *shown, "Lead on best single", "Lead on three flows"],
        (
            [table, widths[table], *(f"{by[name]['test'].mean():.2f}" for name in shown)]
            + [with_error(lead(by, "`fit`", names)) for names in rivals]
            for table, by in results.items()
        ),
    )


def print_costs(results: Results, widths: dict[str, int]) -> None:
    def row(name: str) -> list[str]:
        each = lambda measure: np.array([by[name][measure] for by in results.values()])
        leads = [lead(by, name, list(SINGLE_PEERS)).mean() / widths[t] for t, by in results.items()]
        total = each("seconds").sum()
        return [
            name,
            f"{np.mean(leads):+.3f}",
            *(f"{seconds:,.0f}" for seconds in (total, total - each("compile_seconds").sum())),
            *(f"{np.median(each(f'{verb}_per_second')):,.0f}" for verb in ("scored", "sampled")),
        ]

    header = ["Method", "Lead a column", "Fit, s", "Without compiling, s"]
    print_table([*header, "Rows scored a second", "Sampled"], map(row, [*PEERS, *EFFORTS]))


def print_ablation(results: Results) -> None:
    def scores(by: dict) -> list[float]:
        gaussian, alone, whole = (
            by[n]["valid"].mean() for n in ("Gaussian", "Trees alone", "`fit`")
        )
        return [gaussian, *by["`fit`"]["stages"], whole, alone]

    print_table(
        ["Table", "Gaussian", *ours.STAGES, "+ layers across columns: `fit`", "Trees alone"],
        ([table, *(f"{score:.2f}" for score in scores(by))] for table, by in results.items()),
    )


def main() -> None:
    folder = options(__doc__, has_quick=False).data
    results = {
        table: {title: measure(folder, table, *method) for title, method in METHODS.items()}
        for table in TABLES
    }
    widths = {table: load(folder, table)[0].shape[1] for table in TABLES}
    print_accuracy(results, widths)
    print_costs(results, widths)
    print_ablation(results)


if __name__ == "__main__":
    main()
