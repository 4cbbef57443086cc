"""The geometry of each figure, and its conversion to TikZ, Typst and SVG."""
