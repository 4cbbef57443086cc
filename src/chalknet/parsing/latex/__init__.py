"""A reader of LaTeX mathematics. It shares no code with the printers that it verifies."""
