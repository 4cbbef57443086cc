"""Readers that find the statements and directives of .tex, .md, .qmd and .ipynb files."""
