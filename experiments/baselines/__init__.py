"""What the library is timed against."""
