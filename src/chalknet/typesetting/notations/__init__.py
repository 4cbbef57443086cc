"""Notations, and the symbols that they assign to tensors and functions."""
