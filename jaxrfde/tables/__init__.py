"""Densities over data frames: pandas, Polars or Arrow in, and the same out."""

from jaxrfde._core.extras import needs_extra

with needs_extra("tables"):
    from jaxrfde.tables._fitting import fit
    from jaxrfde.tables._outliers import outliers
    from jaxrfde.tables._predicting import impute, predict
    from jaxrfde.tables._rows import decode, encode, kinds, log_prob
    from jaxrfde.tables._sampling import sample

__all__ = [
    "decode",
    "encode",
    "fit",
    "impute",
    "kinds",
    "log_prob",
    "outliers",
    "predict",
    "sample",
]
