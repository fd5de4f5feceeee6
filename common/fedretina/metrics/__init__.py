"""Metrics as pure functions, and the summaries that add up across sites."""
