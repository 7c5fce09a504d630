"""From the caller's table to the prepared rows on which every model starts."""
