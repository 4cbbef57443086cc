"""One renderer for each document format."""
