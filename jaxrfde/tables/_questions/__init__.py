"""What a model says about a frame: scores, samples, probabilities, fills and odd rows."""
