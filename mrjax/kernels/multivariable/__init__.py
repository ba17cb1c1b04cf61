"""Estimators for several exposures, on arrays."""
