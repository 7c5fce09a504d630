"""Whether a model of a month's weather fills and screens the next as well as one without dates.

Each month's results are kept under .cache/later/.
"""

import warnings
from collections.abc import Iterator

import jax
import numpy as np
import pandas as pd

from experiments import harness
from jaxrfde import tables

KEY, TIME = jax.random.key(0), "time_hour"
NUMBERS = ["temp", "dewp", "humid", "wind_speed", "pressure"]
ASKED = 600  # rows of the next month


def measure(month: pd.DataFrame, following: pd.DataFrame, effort: float) -> dict[str, np.ndarray]:
    """Each number's mean absolute error in three questions, and the share of rows with p < 0.01."""
    model, rng = tables.fit(KEY, month, effort=effort), np.random.default_rng(0)
    rows = following.sample(min(ASKED, len(following)), random_state=0).reset_index(drop=True)
    truth, chosen = rows[NUMBERS], rng.integers(len(NUMBERS), size=len(rows))
    is_chosen = chosen[:, None] == np.arange(len(NUMBERS))
    is_hidden = rng.random(truth.shape) < 0.2

    filled = tables.impute(KEY, model, rows.assign(**truth.mask(is_hidden)))[NUMBERS]
    means = {
        name: tables.predict(model, rows[at], name)["mean"]
        for name, at in zip(NUMBERS, is_chosen.T, strict=True)
    }
    # A cell is spoilt in each row, so that it is blamed, and its expected value can be checked.
    spoilt = tables.outliers(KEY, rows.assign(**truth.mask(is_chosen, truth + 1e5)), model=model)
    expected = {name: spoilt.expected[spoilt.column == name].astype(float) for name in NUMBERS}
    error = lambda found: abs(pd.DataFrame(found) - truth).mean()[NUMBERS].to_numpy()
    errors = [error(filled.where(is_hidden)), error(means), error(expected)]
    alarms = (tables.outliers(KEY, rows, model=model).p_value < 0.01).mean()
    return {"errors": np.array(errors), "alarms": alarms}


def main() -> None:
    options = harness.options(__doc__)
    path = harness.data_file(options.data, "series/weather.csv.gz")
    frame = pd.read_csv(path, parse_dates=[TIME])
    months, effort = dict(list(frame.groupby(frame[TIME].dt.month))), 0.1 if options.quick else 1
    warnings.filterwarnings("ignore", "(in )?column")

    def compared(number: int) -> np.ndarray:
        def of(name: str, dropped: list[str]) -> dict[str, np.ndarray]:
            pair = [months[number + k].drop(columns=dropped) for k in (0, 1)]
            compute = lambda: measure(pair[0], pair[1], effort)
            return harness.cached(f"later/{name}-{number}", compute, options.quick)

        dated, undated = of("dated", []), of("undated", [TIME])
        ratios = (dated["errors"] / undated["errors"]).mean(1)
        return np.r_[ratios, 100 * dated["alarms"], 100 * undated["alarms"]]

    def lines() -> Iterator[list[str]]:
        found = []
        for number in [6] if options.quick else range(1, 12):
            found.append(compared(number))
            yield line(months[number][TIME].iloc[0].month_name(), found[-1])
        yield line("Mean", np.mean(found, 0))

    line = lambda name, row: [name, *(f"{a:.2f}" for a in row[:3]), *(f"{a:.1f}%" for a in row[3:])]
    header = ["Fitted on", "`impute`", "`predict`", "`expected`", "Alarms", "Without the date"]
    harness.print_table(header, lines())


if __name__ == "__main__":
    main()
