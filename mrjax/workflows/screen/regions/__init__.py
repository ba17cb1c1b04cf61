"""The screen of exposures that have a region, such as a proteome."""
