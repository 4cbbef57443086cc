"""The sections on convolution, recurrence, attention and other layer types."""
