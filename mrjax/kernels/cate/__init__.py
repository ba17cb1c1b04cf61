"""CATE and its factor analysis, on arrays."""
