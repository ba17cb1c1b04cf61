"""Solvers, robust losses, order statistics and resampling that several models share."""
