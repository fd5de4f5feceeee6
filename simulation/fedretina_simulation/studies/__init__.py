"""Each paper's whole experiment, as many runs and a few tables."""
