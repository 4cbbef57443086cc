"""Displays and figures that several sections share."""
