"""Forms that the lessons print: general layers, closed forms and lowered convolutions."""
