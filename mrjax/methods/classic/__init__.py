"""The standard estimators, from IVW to cML."""
