"""What a model says about a row when some of its columns are hidden."""
