"""Degradations that test a classifier's robustness, one to a file. See docs/shifts.md."""
