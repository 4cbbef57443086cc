"""Runs what is written or used, and compares it with the network on a few examples."""
