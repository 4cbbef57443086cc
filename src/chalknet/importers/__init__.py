"""Importers that convert a shorthand or another framework's model to a `Model`."""
