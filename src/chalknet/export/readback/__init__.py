"""The legend and the values of each display, with which its LaTeX is read back."""
