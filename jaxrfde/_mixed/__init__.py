"""`fit` with kinds, given columns or a smooth density: chains of conditionals, one for each column."""
