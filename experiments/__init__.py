"""Benchmarks and reproductions. Run one from the repository root: python -m experiments.speed"""
