"""The standard estimators on arrays."""
