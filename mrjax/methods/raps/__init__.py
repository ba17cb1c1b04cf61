"""MR-RAPS for one exposure, and its diagnostics."""
