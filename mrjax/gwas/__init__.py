"""From GWAS files to harmonised variants: reading, quality control, LD scores and clumping."""
