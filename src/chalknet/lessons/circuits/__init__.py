"""The notes on a computational graph: its circuit, worked gate by gate."""
