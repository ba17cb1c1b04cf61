"""Causal inference from GWAS summary statistics.

``analyse`` takes two GWAS files to causal estimates, ``screen`` does so for many traits, and ``study`` runs
simulations. The estimators, such as ``apss``, ``raps`` and ``ivw``, take a table of instruments.
"""

import lazy_loader

__version__ = "0.3.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
