"""Many exposures against many outcomes."""
