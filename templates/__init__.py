"""Page structure for each format, and the wording. No mathematics."""
