"""Layers, activations, losses and parameters: plain immutable data."""
