"""A network as the legend of a formula: its tensors, their random values and their names."""
