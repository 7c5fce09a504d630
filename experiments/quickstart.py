"""Fits a real table, and prints some of its rows beside sampled ones."""

from pathlib import Path
from typing import Annotated

import jax
import typer
from vega_datasets import local_data

from experiments.timings import timed
from jaxrfde import tables
from jaxrfde._core.names import printable
from jaxrfde.cli._files import File
from jaxrfde.cli._options import Columns, DropMissing, Layout, command
from jaxrfde.cli._reading import complete_rows, read_frame

KEY = jax.random.key(0)
_SHOWN = 5


@command
def main(
    layout: Layout,
    data: Annotated[Path | None, typer.Argument(help="By default, Seattle's weather.")] = None,
    column: Columns = None,
    drop_missing: DropMissing = False,
) -> None:
    data = data or Path(local_data.seattle_weather.filepath)
    frame = read_frame(File(data, layout).sheet(), column, None, [])[0]
    frame = (complete_rows(frame) if drop_missing else frame).sample(frac=1, random_state=0)
    if len(frame) < 10:
        raise ValueError(f"{data} has {len(frame)} rows; holding some out needs at least 10")
    train, test = frame[: len(frame) * 4 // 5], frame[len(frame) * 4 // 5 :]
    model, seconds = timed(lambda: tables.fit(KEY, train))
    samples = tables.sample(KEY, model, _SHOWN)
    print(f"{data.name}: {len(train):,} rows fitted in {seconds:.1f} s, compilation included")
    for title, rows in ("Real", test[list(samples)][:_SHOWN]), ("Sampled", samples):
        lines = rows.to_string(index=False).splitlines()
        print(f"\n{title} rows", *map(printable, lines), sep="\n")
    score = tables.log_prob(model, test).mean()
    print(f"\nLog-likelihood of {len(test):,} other rows: {score:.3f} nats a row")


if __name__ == "__main__":
    typer.run(main)
