"""CAUSE (Morrison et al. 2020) on arrays."""
