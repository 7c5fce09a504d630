"""A frame's columns and keys: their kinds, and how their cells become numbers and come back."""
