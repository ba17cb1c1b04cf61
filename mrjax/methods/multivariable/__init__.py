"""Estimators for several exposures."""
