"""Linked tables: each is modelled as sequences of rows, given the rows that own them."""
