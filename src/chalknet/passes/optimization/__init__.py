"""Rewrites that make the executed equations faster."""
