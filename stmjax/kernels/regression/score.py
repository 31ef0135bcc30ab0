"""The score of a regression whose covariates are known only through posterior draws.

Given its words, a document's expected response is the mean over draws of the family's mean. So the
residual is averaged over draws, and the mean covariate is its instrument. Both carry the same Monte
Carlo noise, which would shrink the estimate; pairing the early draws' covariate with the late
draws' residual, and the reverse, cancels it. With one draw this is the ordinary score.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from stmjax.kernels.backend import einsum
from stmjax.kernels.regression.families import Family, map_outputs
from stmjax.kernels.regression.glm import RegressionData
from stmjax.kernels.regression.matrix_functions import matrix_function

# At most this share of the information in any direction is put down to Monte Carlo noise.
_LARGEST_NOISE_SHARE = 0.9


class Instruments(NamedTuple):
    """What the score needs of the draws, whatever the coefficients.

    `pairing` turns draws into their mean and, if there are several, half the early mean less half
    the late mean. `columns` is the design under each, the second with its sign changed.
    """

    pairing: Float[Array, "pairs draws"]
    columns: Float[Array, "pairs rows columns"]
    by_row: Float[Array, "rows draws k"]


class Score(NamedTuple):
    """The score row by row, and minus its derivative; all are weighted."""

    rows: Float[Array, "rows outputs columns"]
    curvature: Float[Array, "outputs rows outputs"]
    information: Float[Array, "parameters parameters"]


def _shrink_noise(mean: Array, gap: Array, weights: Array) -> Array:
    """Keep the information, `mean'mean - gap'gap`, positive definite.

    The gap shrinks in directions that are nearly all noise; the others are left alone.
    """
    total, noise = (einsum("ij,ik->jk", a * weights[:, None], a) for a in (mean, gap))
    ridge = jnp.finfo(mean.dtype).eps ** 0.6 * (jnp.diag(total) + 1)
    root = jnp.linalg.cholesky(total + jnp.diag(ridge))
    whiten = jax.scipy.linalg.solve_triangular(root, jnp.diag(0 * ridge + 1), lower=True)

    def shrinkage(shares: Array) -> Array:
        return _LARGEST_NOISE_SHARE / jnp.maximum(shares, _LARGEST_NOISE_SHARE) - 1

    change = matrix_function(shrinkage, einsum("ij,jk,lk->il", whiten, noise, whiten))
    return gap + einsum("ij,jk->ik", gap, einsum("ji,jl,ml->im", whiten, change, root))


def make_instruments(data: RegressionData) -> Instruments:
    """Summarise `data.x`, of shape (draws, rows, k)."""
    n_draws, dtype = len(data.x), data.x.dtype
    by_row = data.x.transpose(1, 0, 2)  # sums over a leading axis are slow on a CPU
    if n_draws == 1:
        design = data._replace(x=data.x[0]).design
        return Instruments(jnp.ones((1, 1), dtype), design[None], by_row)

    early, late = n_draws // 2, n_draws - n_draws // 2
    signed = [0.5 / early] * early + [-0.5 / late] * late
    pairing = jnp.array([[abs(share) for share in signed], signed], dtype)
    mean, gap = einsum("ht,tik->hik", pairing, data.x)
    mean = data._replace(x=mean).design
    gap = data._replace(x=gap, free=0 * data.free).design
    columns = jnp.stack([mean, -_shrink_noise(mean, gap, data.weights)])
    return Instruments(pairing, columns, by_row)


def calibrated_score(
    stacked: Float[Array, "outputs columns"],
    data: RegressionData,
    instruments: Instruments,
    family: Family,
) -> Score:
    """Evaluate the score at `stacked`."""
    weights, (pairing, columns, by_row) = data.weights[:, None], instruments
    if family.quadratic:  # a linear mean needs only the early and the late mean covariate
        halves = jnp.array([[1, 1], [1, -1]], pairing.dtype)[: len(pairing), : len(pairing)]
        data = data._replace(x=einsum("gh,ht,tik->gik", halves, pairing, data.x))
        pairing, by_row = halves / len(halves), data.x.transpose(1, 0, 2)

    predictor = jnp.where(weights > 0, data.predictor(stacked), 0)
    residuals = einsum("ht,tic->hic", pairing, weights * family.residual(predictor, data.y))
    rows: Any = sum(r[:, :, None] * z[:, None] for r, z in zip(residuals, columns, strict=True))
    hessian_row = family.curvature(predictor, data.y)

    def differentiate(output: Array | int) -> tuple[Array, Array]:
        curvature = weights * hessian_row(output)
        paired = curvature.transpose(1, 2, 0)[:, None] * pairing[:, None]
        slopes = einsum("ihct,itk->ihck", paired, by_row)
        averaged = einsum("ht,tic->ihc", pairing, curvature)
        free = averaged[..., None] * data.free[:, None, None]
        slopes = jnp.concatenate([slopes - slopes.mean(-1, keepdims=True), free], -1)
        return averaged[:, 0], einsum("hij,ihck->jck", columns, slopes)

    curvature, information = map_outputs(differentiate, len(stacked))
    return Score(rows, curvature, information.reshape(stacked.size, stacked.size))
