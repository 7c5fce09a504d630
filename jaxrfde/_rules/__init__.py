"""Exact relations between columns: how each kind is found, kept and put into words."""
