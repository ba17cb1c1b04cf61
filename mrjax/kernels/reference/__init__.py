"""Clumping and LD score regression, on arrays."""
