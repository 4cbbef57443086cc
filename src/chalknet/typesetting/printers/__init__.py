"""Conversion of boxes to LaTeX, Typst and MathML."""
