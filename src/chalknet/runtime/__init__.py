"""Execution and training on NumPy and CuPy."""
