"""Posterior draws for MR-APSS, MR-RAPS and CATE."""
