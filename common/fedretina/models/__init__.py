"""Backbones, their weights, and the stored model."""
