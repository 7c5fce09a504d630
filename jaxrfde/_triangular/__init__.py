"""The triangular destructor: a small network for each column, given the columns before it."""
