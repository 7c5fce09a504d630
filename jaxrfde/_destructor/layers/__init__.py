"""The layers that a deep destructor stacks, and how each is fitted."""
