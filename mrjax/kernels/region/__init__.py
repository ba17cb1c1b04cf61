"""Kernels for one gene region: fine-mapping, the check of alleles against LD, and PC-GMM."""
