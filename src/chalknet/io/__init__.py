"""Reading and writing network files, and reading tables."""
