"""Generators of instruments, genomes and expression matrices with known truth."""
