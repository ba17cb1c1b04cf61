"""The estimators analysts call: check a table, pad it, run a kernel, return a result."""
