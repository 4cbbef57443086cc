"""The checks and their report."""
