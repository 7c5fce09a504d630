"""Densities over data frames: pandas, Polars or Arrow in, and the same out."""

from jaxrfde._core.extras import needs_extra

with needs_extra("tables"):
    from jaxrfde.tables._fitting import fit
    from jaxrfde.tables._questions.describing import describe, holders, kinds, links, privacy, rules
    from jaxrfde.tables._questions.outliers import outliers
    from jaxrfde.tables._questions.predicting import impute, predict
    from jaxrfde.tables._questions.rows import decode, encode, log_prob
    from jaxrfde.tables._questions.sampling import probability, sample
    from jaxrfde.tables._reports.comparing import compare

__all__ = [
    "compare",
    "decode",
    "describe",
    "encode",
    "fit",
    "holders",
    "impute",
    "kinds",
    "links",
    "log_prob",
    "outliers",
    "predict",
    "privacy",
    "probability",
    "rules",
    "sample",
]
