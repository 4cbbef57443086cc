"""Verdicts on formulas: both sides are evaluated on a network with random values."""
