"""Exercises, their questions, and the sampling and storage of variants."""
