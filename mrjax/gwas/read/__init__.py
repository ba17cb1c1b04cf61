"""From a file's cells to checked summary statistics."""
