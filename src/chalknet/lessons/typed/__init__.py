"""The sections on a layer or a loss that has no prose of its own, such as a typed one."""
