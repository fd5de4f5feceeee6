"""Sums that hide their parts: fixed shapes, fixed-point integers, and masks that cancel."""
