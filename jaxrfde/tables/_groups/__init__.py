"""Rows that belong together. One table model is of whole groups, and another of their rows."""
