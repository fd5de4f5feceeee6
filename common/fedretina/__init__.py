"""Retinal image classifiers: data, features, learning, metrics and run folders."""
