"""A run's settings, their presets and their file."""
