"""MR-RAPS (Zhao et al. 2020) on arrays, for ``jit``, ``vmap`` and ``grad``."""

from mrjax.kernels.raps.score import Fit, Model, Settings, block_size, fit, settings, solve, typical_ratio

__all__ = ["Fit", "Model", "Settings", "block_size", "fit", "settings", "solve", "typical_ratio"]
