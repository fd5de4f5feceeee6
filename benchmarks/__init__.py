"""fedretina and its baselines, measured side by side. Run `python -m benchmarks --help`."""
