"""`fit` with kinds, given columns or a smooth density: chains of a conditional a column."""
