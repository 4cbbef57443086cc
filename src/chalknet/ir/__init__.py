"""The intermediate representation: axes, tensors, expression nodes, equations and programs."""
