"""Putting two studies on the same variants, alleles and scales."""
