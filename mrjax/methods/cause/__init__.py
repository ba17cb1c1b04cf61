"""CAUSE and its nuisance parameters."""
