"""The robust losses, and the reweighting step that MR-RAPS and CATE share."""

import functools
import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

# Huber's and Tukey's thresholds keep 95% efficiency on normal errors.
THRESHOLDS = {"l2": math.inf, "huber": 1.345, "tukey": 4.685}


class Loss(NamedTuple):
    """A loss ρ with ψ = ρ′, and its moments at a standard normal Z.

    All three losses are ψ(t) = c·(1 − (taper·c)²)² with c = clip(t, ±k): ``taper`` is 1/k for Tukey's and 0
    otherwise. A loss is therefore data, and one compiled program serves them all.
    """

    k: float
    taper: float
    delta: float = 1.0  # E Zψ
    c1: float = 1.0  # E ψ²
    c2: float = 2.0  # Var Zψ
    c3: float = 1.0  # E Z²ψ′
    mean_rho: float = 0.5
    var_rho: float = 0.5

    def psi(self, t: Array) -> Array:
        clipped = t.clip(-self.k, self.k)
        return clipped * (1 - (self.taper * clipped) ** 2) ** 2

    def rho(self, t: Array) -> Array:
        clipped = t.clip(-self.k, self.k)
        a = (self.taper * clipped) ** 2
        return clipped**2 / 2 * (1 - a + a**2 / 3) + self.psi(t) * (t - clipped)

    def weight(self, t: Array) -> Array:
        """ψ(t)/t, which is 1 at 0."""
        return jnp.where(t == 0, 1, self.psi(t) / jnp.where(t == 0, 1, t))


@functools.lru_cache(maxsize=64)
def named_loss(name: str, k: float | None = None) -> Loss:
    """The loss ``"l2"``, ``"huber"`` or ``"tukey"``, with threshold ``k`` or the usual one."""
    if name == "l2":
        return Loss(math.inf, 0.0)
    k = float(THRESHOLDS[name] if k is None else k)
    shape = Loss(k, 1 / k if name == "tukey" else 0.0)

    # Quadrature on each side of the kink at k. The normal density is negligible beyond 12.
    nodes, weights = np.polynomial.legendre.leggauss(64)
    edges = np.array([0, min(k, 12), 12])
    half = np.diff(edges)[:, None] / 2
    z = edges[:-1, None] + half * (nodes + 1)
    mass = 2 * half * weights * np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
    psi, rho = shape.psi(z), shape.rho(z)

    def mean(values: object) -> float:
        return float(np.sum(mass * values))

    delta, mean_rho = mean(z * psi), mean(rho)
    c3 = mean(z**3 * psi) - 2 * delta  # Stein's identity, which spares ψ′
    c2, var_rho = mean((z * psi) ** 2) - delta**2, mean(rho**2) - mean_rho**2
    return Loss(k, shape.taper, delta, mean(psi**2), c2, c3, mean_rho, var_rho)


def reweighted_step(
    design: Float[Array, "parameters rows"],
    residual: Float[Array, "rows"],
    weight: Float[Array, "rows"],
    loss: Loss,
) -> tuple[Float[Array, "parameters"], Float[Array, "parameters parameters"]]:
    """One step of reweighted least squares towards Σ weight·ψ(residual)·design = 0, and its Gram matrix.

    ``design`` and ``residual`` are in units of each row's standard deviation. With the squared loss,
    one step is the solution.
    """
    weighted = design * (weight * loss.weight(residual))
    gram = weighted @ design.T
    return jnp.linalg.solve(gram, weighted @ residual), gram
