"""What every model stands on: pytrees, argument checks, and how work is divided."""
