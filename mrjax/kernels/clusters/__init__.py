"""Clustering of instruments, on arrays."""
