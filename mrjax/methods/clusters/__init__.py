"""Local effects from clustered instruments."""
