"""The report of one exposure and one outcome."""
