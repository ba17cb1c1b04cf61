"""Text tables and PLINK files, as cells and arrays."""
