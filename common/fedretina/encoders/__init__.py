"""Backbones: their weights, and the features that they compute."""
