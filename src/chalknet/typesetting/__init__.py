"""Notations, and equations as a tree of boxes that is printed as LaTeX, Typst or MathML."""
