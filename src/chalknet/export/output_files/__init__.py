"""Atomic writing of output files, with checksums and overwrite protection."""
