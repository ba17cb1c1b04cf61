"""One exposure and one outcome, from GWAS files to estimates."""
