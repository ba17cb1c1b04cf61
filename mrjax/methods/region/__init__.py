"""Methods for the correlated variants of one gene region."""
