"""The interactive HTML page: highlighting, a stepper, and an editor for small networks."""
