"""The overview, and the sections on the forward pass."""
