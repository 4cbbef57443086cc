"""Compiler passes: each takes equations and returns equations."""
