"""From index equations to matrix and batch forms."""
