"""Numerical evaluation of LaTeX syntax trees. A `Legend` gives the symbols their values."""
