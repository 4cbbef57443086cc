"""Compilation of equations to array functions, and their kernels."""
