"""Checks of instruments and of fits."""
