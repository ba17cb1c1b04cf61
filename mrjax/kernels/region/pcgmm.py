"""PC-GMM: principal components of correlated variants as instruments, with over-dispersion.

The components are those of the LD matrix weighted by ``|x| / se_y``. They are rotated until their errors are
independent, and the continuously updated GMM criterion is then a sum over them.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from mrjax.kernels.base import PADDING, Effects, Scalar, masked, require_float64
from mrjax.kernels.numerics.roots import crossing, largest_variance
from mrjax.kernels.region.components import Columns, with_leading
from mrjax.kernels.region.ld import Ld, LowRank, rough_gram, times
from mrjax.status import Status

_GRID = 48
_WEAK_F = 10


class Fit(NamedTuple):
    """``q`` is the criterion without over-dispersion, and ``f`` the components' mean F statistic."""

    beta: Scalar
    se: Scalar
    components: Int[Array, ""]
    overdispersion: Scalar
    q: Scalar
    f: Scalar
    status: Int[Array, ""]


def fit(data: Effects, ld: Ld | None, share: Scalar, *, robust: bool = True) -> Fit:
    """Fit the components that hold this ``share`` of the variance. Without ``ld``, they are the variants."""
    require_float64(data, ld)
    return _gmm(_components(data, ld, share), robust)


def _components(data: Effects, ld: Ld | None, share: Scalar) -> Effects:
    """The components' effects on both traits, as independent instruments."""
    precision = jnp.sqrt(data.weight) / data.se_y
    signed = data.x * precision
    strength = jnp.abs(signed) / jnp.abs(signed).max()
    if ld is None:
        squares = jnp.sort(strength**4)[::-1]
        least = jnp.where(jnp.cumsum(squares) - squares < share * squares.sum(), squares, 1).min()
        return masked(data, (strength**4 >= least * (1 - 1e-9)) & (data.weight > 0))

    def instruments(vectors: Columns) -> Effects:
        loadings = vectors * precision[:, None]
        variance, rotation = jnp.linalg.eigh(loadings.T @ times(ld, loadings))
        used, loadings = variance > 1e-12 * variance[-1], loadings @ rotation
        variance = jnp.where(used, variance, 1)
        x, y = (effect * precision @ loadings / variance for effect in (data.x, data.y))
        # The exposure's errors follow the outcome's, up to a ratio that the sample sizes set.
        ratio = (data.se_x / data.se_y) ** 2 @ loadings**2 / jnp.sum(loadings**2, axis=0)
        found = masked(Effects(x, jnp.sqrt(ratio / variance), y, variance**-0.5, 1.0 * used), used)
        padding = (0, size - len(x))
        return Effects._make(
            jnp.pad(column, padding, constant_values=fill)
            for column, fill in zip(found, PADDING, strict=True)
        )

    # The search starts from the signed effects, so it takes the same path however the alleles are coded.
    if isinstance(ld, LowRank):
        weighted = ld.factor * strength[:, None]
        size = weighted.shape[1]

        def from_people(vectors: Columns) -> Effects:
            found = weighted @ vectors
            return instruments(found / jnp.maximum(jnp.linalg.norm(found, axis=0), 1e-100))

        return with_leading(rough_gram(weighted).astype(float), signed @ weighted, share, from_people)
    size = len(ld)
    return with_leading(ld * strength * strength[:, None], signed, share, instruments)


def _gmm(data: Effects, robust: bool) -> Fit:
    count = data.weight.sum()

    def variances(beta: Array, overdispersion: Scalar) -> Array:
        return data.se_y**2 + (beta * data.se_x) ** 2 + overdispersion

    def criterion(beta: Array, overdispersion: Scalar) -> Scalar:
        return jnp.sum(data.weight * (data.y - beta * data.x) ** 2 / variances(beta, overdispersion))

    slope = jax.grad(criterion)

    def minimum(overdispersion: Scalar) -> tuple[Scalar, Array]:
        """The best slope, from a grid of angles, and whether it lies inside that grid."""
        weight = data.weight / variances(jnp.zeros(()), overdispersion)
        unit = jnp.sqrt((jnp.sum(weight * data.y**2) + count) / jnp.sum(weight * data.x**2))
        grid = unit * jnp.tan(jnp.linspace(-1.55, 1.55, _GRID))
        best = jax.vmap(criterion, (0, None))(grid, overdispersion).argmin()
        ends = grid[best.clip(1, _GRID - 2) + jnp.array([-1, 1])]
        values = -jax.vmap(slope, (0, None))(ends, overdispersion)
        beta, _ = crossing(lambda beta: (-slope(beta, overdispersion), beta), ends, values, 1e-11)
        return beta, (values[0] > 0) & (values[1] <= 0)

    spare, least = jnp.maximum(count - 1, 1), jnp.where(data.weight > 0, data.se_y**2, jnp.inf).min()

    def excess(overdispersion: Scalar) -> Scalar:
        return (criterion(minimum(overdispersion)[0], overdispersion) / spare - 1) * (least + overdispersion)

    overdispersion = jnp.zeros(())
    if robust:
        upper = jnp.where(count > 1, jnp.sum(data.weight * data.y**2) / spare, 0)
        overdispersion = largest_variance(excess, upper, least, 1e-9)
    (beta, plain), (is_inside, _) = jax.vmap(minimum)(jnp.array([overdispersion, 0]))

    # Newey and Windmeijer's variance, which stays valid with many weak instruments.
    variance = variances(beta, overdispersion)
    exposure = data.x + beta * data.se_x**2 * (data.y - beta * data.x) / variance
    se = jnp.sqrt(jnp.sum(data.weight * exposure**2 / variance)) / (jax.grad(slope)(beta, overdispersion) / 2)
    chi2 = jnp.sum(data.weight * (data.x / data.se_x) ** 2)
    # Components of noise lower the mean F but not the information, so strength is judged by their sum.
    is_weak = chi2 - count < _WEAK_F * jnp.sqrt(count)
    is_solved = is_inside & (se > 0)
    status = jnp.where(is_solved, jnp.where(is_weak, Status.WEAK_INSTRUMENTS, Status.OK), Status.NO_ROOT)
    void, q = jnp.where(is_solved, 0, jnp.nan), criterion(plain, jnp.zeros(()))
    return Fit(beta + void, se + void, count.round().astype(int), overdispersion, q, chi2 / count, status)
