"""What the columns and headers of GWAS files mean, and the formats that mrjax writes."""
