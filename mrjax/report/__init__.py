"""HTML pages, and the figures that compare methods."""
