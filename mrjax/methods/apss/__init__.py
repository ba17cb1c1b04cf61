"""MR-APSS."""
