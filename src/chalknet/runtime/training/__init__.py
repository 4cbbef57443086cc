"""Gradients, gradient descent, and validation of targets."""
