"""Regenerates every table and figure of docs/papers.md."""

from experiments.harness import options
from experiments.papers import circles, partitions, rates, real, simulated

arguments = options(__doc__)
for experiment in (simulated, real, rates, partitions, circles):
    print(f"## {experiment.__doc__}\n")
    experiment.main(arguments)
