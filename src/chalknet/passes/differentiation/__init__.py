"""Derivatives of index equations, and the equations of training."""
