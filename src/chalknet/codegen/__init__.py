"""Array and loop source code, and overflow-safe activation kernels."""
