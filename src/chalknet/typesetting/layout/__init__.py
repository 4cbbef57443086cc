"""The box tree, its metrics, line breaking, and printed numbers."""
