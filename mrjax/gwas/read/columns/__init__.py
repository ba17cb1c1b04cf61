"""Completing, restoring and checking a study's columns of statistics."""
