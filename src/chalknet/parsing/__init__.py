"""Parsers of the text that users type: numbers and formulas."""
