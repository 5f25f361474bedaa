"""Random intercepts for type-II ML, integrated out within the likelihood.

Given the function, each group's effect is a small problem of its own. So the work grows with the
rows, however many groups there are.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bayeskern.model.groups import Membership
from bayeskern.solvers.quadratic import Quadratic

_NEWTON_STEPS, _HALVINGS, _TOL = 50, 30, 1e-11
_ROUNDING = 1e-12  # of a basis's curvature, nearly all of which the effects can cancel


class Effects(NamedTuple):
    """The groups' intercepts: mean + root · z + √variance · ε, where z moves the weights too."""

    mean: np.ndarray  # K × G
    root: np.ndarray  # K × G × the length of z
    variance: np.ndarray  # K × G

    def draws(self, z: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return ... × K × G, given z of ... × 1 or K × its length."""
        shared = (self.root @ z[..., None])[..., 0]
        return self.mean + shared + np.sqrt(self.variance) * rng.standard_normal(shared.shape)


class ProfiledQuadratic(Quadratic):
    """A quadratic in the functions, with the effects following at their mode."""

    groups: Membership
    covariances: np.ndarray  # G × K × K: the effects', given the functions

    def couple(self, values: np.ndarray) -> np.ndarray:
        product = super().couple(values)
        moves = np.einsum("gkl,...lg->...kg", self.covariances, self.groups.sums(product))
        return product - super().couple(self.curvature * moves[..., self.groups.index])

    def cross(self, columns: np.ndarray, latents: np.ndarray) -> np.ndarray:
        """Return the negative Hessian between the effects and the weights: G × K × M."""
        hessians = _row_hessians(self)
        blocks = [self.groups.sums(columns * hessian[latents]).T for hessian in hessians]
        return np.stack(blocks, axis=1)

    def gram(self, columns: np.ndarray, latents: np.ndarray) -> np.ndarray:
        whole, roots = super().gram(columns, latents), np.linalg.cholesky(self.covariances)
        if not len(columns):
            return whole
        taken = (roots.swapaxes(1, 2) @ self.cross(columns, latents)).reshape(-1, len(columns))
        whole.flat[:: len(whole) + 1] *= 1 + _ROUNDING
        return whole - taken.T @ taken


def _row_hessians(quadratic: Quadratic) -> np.ndarray:
    """Return K × K × N."""
    curvature, shares = quadratic.curvature, quadratic.shares
    return (
        np.eye(len(curvature))[..., None] - (0 if shares is None else shares[:, None])
    ) * curvature


class Marginal:
    """A likelihood of the functions alone, by Laplace's method in the effects.

    As in that method for effects and weights together, the value leaves out `log_determinant`.
    """

    def __init__(
        self,
        expand: Callable[[np.ndarray], Quadratic],
        weights: np.ndarray,
        groups: Membership,
        variances: Any,
        modes: np.ndarray,
    ) -> None:
        self._expand, self.weights, self.groups, self.modes = expand, weights, groups, modes
        self.n_latent, self.variances = len(modes), variances * np.ones(groups.count)

    def _at(self, latent: np.ndarray, effects: np.ndarray) -> tuple[Quadratic, float]:
        local = self._expand(latent + effects[:, self.groups.index])
        return local, local.value - 0.5 * float(np.sum(effects**2 / self.variances))

    def expand(self, latent: np.ndarray) -> ProfiledQuadratic:
        effects, prior = self.modes, np.eye(self.n_latent) / self.variances[:, None, None]
        local, value = self._at(latent, effects)
        for _ in range(_NEWTON_STEPS):
            precisions = np.moveaxis(self.groups.sums(_row_hessians(local)), -1, 0) + prior
            covariances = 1 / precisions if self.n_latent == 1 else np.linalg.inv(precisions)
            gradient = self.groups.sums(local.gradient) - effects / self.variances
            step = np.einsum("gkl,lg->kg", covariances, gradient)
            if not np.vdot(step, gradient) > _TOL * (1 + 1e-3 * abs(value)):
                break
            for _ in range(_HALVINGS):
                if (trial := self._at(latent, effects + step))[1] > value:
                    break
                step = step / 2
            else:
                break
            effects, (local, value) = effects + step, trial
        self.modes = effects
        result = ProfiledQuadratic(value, *local[1:])
        result.groups, result.covariances = self.groups, covariances
        return result

    def log_determinant(self, quadratic: ProfiledQuadratic) -> float:
        """Return that of the effects' prior covariance over their conditional one."""
        return -float(
            np.linalg.slogdet(quadratic.covariances / self.variances[:, None, None])[1].sum()
        )

    def effects(
        self, latent: np.ndarray, columns: np.ndarray, latents: np.ndarray, root: np.ndarray
    ) -> Effects:
        """Return their posterior, given the functions' mode and the weights' covariance root."""
        quadratic = self.expand(latent)
        moves = -quadratic.covariances @ quadratic.cross(columns, latents)
        variance = quadratic.covariances.diagonal(axis1=1, axis2=2).T
        return Effects(
            self.modes, np.ascontiguousarray(moves.swapaxes(0, 1)) @ root, variance.copy()
        )
