"""The device's name, and the rates from which a kernel's least possible time is estimated."""

import json
import os
import platform
import re
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.case import Work
from mrjax.precision import float64


def floor(work: Work, rates: dict[str, float]) -> float:
    """Seconds for the arithmetic, or for the reading if that takes longer."""
    seconds = {name: count / rates[name] for name, count in work._asdict().items()}
    return max(seconds.pop("bytes"), sum(seconds.values()))


def _rate(function: Callable, values: object, count: float) -> float:
    """The best rate of a compiled loop over ``function(values, shift)``, which does ``count`` operations."""
    import jax

    from mrjax.kernels.base import by_device
    from mrjax.runtime.launcher import launch
    from mrjax.runtime.threads import cores, gather

    def loop(values: object, steps: int) -> object:
        return jax.lax.fori_loop(0, steps, lambda _, total: function(values, 1e-300 * total), 0.0)

    threads = by_device(cpu=cores(), accelerator=1)

    def seconds(steps: int) -> float:
        begun = time.perf_counter()
        gather(*[lambda: launch(loop, values, steps)] * threads)
        return time.perf_counter() - begun

    seconds(1)
    steps = 2
    while seconds(steps) < 0.2:  # Long enough for the launch itself not to count.
        steps *= 4
    return threads * count * steps / min(seconds(steps) for _ in range(4))


def _describe() -> dict:
    import jax
    import jax.numpy as jnp

    from mrjax.kernels.base import by_device, sums
    from mrjax.runtime.threads import cores

    with float64():
        values = jnp.linspace(0.1, 1, by_device(cpu=1 << 11, accelerator=1 << 24))
        side = by_device(cpu=1024, accelerator=8192)
        matrix, large = jnp.full((side, side), 1 / side), jnp.ones(1 << 26)

    def total(*terms: object) -> object:
        return sum(sums(terms))

    rates = {
        "exps": _rate(lambda x, by: total(jnp.exp(x + by), jnp.exp(by - x)), values, 2 * len(values)),
        "logs": _rate(lambda x, by: total(jnp.log(x + by), jnp.log(2 - x + by)), values, 2 * len(values)),
        "flops": _rate(lambda x, by: jnp.sum((x + by) @ x), matrix, 2 * side**3),
        "bytes": _rate(lambda x, by: total(x + by, x * (x - by)), large, large.nbytes),
    }
    name = jax.devices()[0].device_kind
    if jax.default_backend() == "cpu":
        listing = Path("/proc/cpuinfo").read_text() if os.access("/proc/cpuinfo", os.R_OK) else ""
        model = re.search(r"model name\s*: (.*)", listing)
        name = f"{model[1] if model else platform.machine()}, {cores()} cores"
    software = f"Python {platform.python_version()}, JAX {jax.__version__}"
    return {"backend": jax.default_backend(), "name": name, "software": software, "rates": rates}


if __name__ == "__main__":
    print(json.dumps(_describe()))
