"""MR-APSS (Hu et al. 2022) on arrays, for ``jit`` and ``vmap``."""

from mrjax.kernels.apss.inference import MINIMUM_INSTRUMENTS, Fit, fit
from mrjax.kernels.apss.robust.inference import fit_robust
from mrjax.kernels.apss.selection import Learned, Selection

__all__ = ["MINIMUM_INSTRUMENTS", "Fit", "Learned", "Selection", "fit", "fit_robust"]
