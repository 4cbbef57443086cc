"""Conversion of IR expressions to boxes."""
