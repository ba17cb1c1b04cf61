"""Arrays in, NamedTuples out: pure, masked, float64 JAX functions."""
