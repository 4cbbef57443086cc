"""Format-independent blocks, page geometry, options and wording."""
