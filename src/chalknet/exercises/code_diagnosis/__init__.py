"""Comparison of submitted code with the network."""
