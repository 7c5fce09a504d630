"""One column given others: its head, its network, its trees, and how they are trained."""
