"""Each section of the notes once, as format-free blocks."""
