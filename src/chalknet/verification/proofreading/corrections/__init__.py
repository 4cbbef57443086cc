"""The likely mistake in an incorrect formula, and its correction."""
