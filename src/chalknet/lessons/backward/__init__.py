"""The sections on gradients and training."""
