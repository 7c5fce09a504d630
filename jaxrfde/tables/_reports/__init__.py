"""Two frames, side by side."""
