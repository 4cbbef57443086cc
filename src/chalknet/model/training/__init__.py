"""Losses, and the settings that training depends on."""
