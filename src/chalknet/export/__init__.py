"""Renders lessons, worksheets and models to files."""
