"""Worksheets and answer keys as format-independent blocks."""
