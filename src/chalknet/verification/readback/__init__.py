"""Reading our own formulas back from their LaTeX, and evaluating both sides."""
