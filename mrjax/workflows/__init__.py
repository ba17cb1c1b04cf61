"""Whole analyses, from files to results."""
