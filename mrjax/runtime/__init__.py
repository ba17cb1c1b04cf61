"""Running work: launching kernels, batches, threads, executors, checkpoints and output files."""

import lazy_loader

# Lazy, so that code which only needs threads or files does not load JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submod_attrs={"launcher": ["launch"]})
