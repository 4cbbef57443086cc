"""The language in which users type layers and losses."""
