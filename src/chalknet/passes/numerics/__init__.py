"""Passes that keep floating-point results accurate: error bounds, snapping and log scaling."""
