"""One gene region, from GWAS files to a verdict."""
