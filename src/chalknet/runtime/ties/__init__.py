"""Exact decisions at discontinuities and non-differentiable points."""
