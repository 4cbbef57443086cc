"""Exact values, examples, and their names in tables."""
