"""Proofreading of whole documents: directives, the choice of notation, and the report."""
