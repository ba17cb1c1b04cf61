"""Checks that whole studies agree with themselves, with each other and with the panel, on plain arrays."""
