"""Random effects for type-II ML, integrated out within the likelihood.

Given the function, each block of effects is a small problem of its own. So the work grows with the
rows, however many groups there are.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bayeskern.model.groups import Membership, covariance_roots
from bayeskern.solvers.quadratic import Quadratic

_NEWTON_STEPS, _HALVINGS, _TOL = 50, 30, 1e-11
_ROUNDING = 1e-12  # of a basis's curvature, nearly all of which the effects can cancel


class Effects(NamedTuple):
    """The groups' effects: mean + root · z + spread · ε, where z moves the weights too."""

    mean: np.ndarray  # K × effects
    root: np.ndarray  # K × effects × the length of z
    spread: np.ndarray  # K × blocks × a block's effects × the length of its ε

    @property
    def sds(self) -> np.ndarray:
        conditional = np.sum(self.spread**2, axis=-1).reshape(self.mean.shape)
        return np.sqrt(conditional + np.sum(self.root**2, axis=-1))

    def draws(self, z: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return ... × K × effects, given z of ... × 1 or K × its length."""
        shared, spread = (self.root @ z[..., None])[..., 0], self.spread
        normals = rng.standard_normal((*shared.shape[:-1], spread.shape[1], 1, spread.shape[3]))
        return self.mean + shared + np.vecdot(spread, normals).reshape(shared.shape)


def _by_block(values: np.ndarray, n_blocks: int) -> np.ndarray:
    """Turn ... × K × effects into ... × blocks × a block's effects in all functions."""
    *leading, count, size = values.shape
    split = values.reshape(*leading, count, n_blocks, size // n_blocks)
    return split.swapaxes(-2, -3).reshape(*leading, n_blocks, count * size // n_blocks)


def _by_function(values: np.ndarray, count: int) -> np.ndarray:
    """Undo `_by_block`, which is the same exchange of axes."""
    return _by_block(values, count)


class ProfiledQuadratic(Quadratic):
    """A quadratic in the functions, with the effects following at their mode."""

    groups: Membership
    roots: np.ndarray  # of each block's covariance, given the functions

    def solved(self, pulls: np.ndarray) -> np.ndarray:
        """Return that covariance times ... × K × effects."""
        pulls = _by_block(pulls, len(self.roots))[..., None]
        moves = self.roots @ (self.roots.swapaxes(1, 2) @ pulls)
        return _by_function(moves[..., 0], len(self.curvature))

    def couple(self, values: np.ndarray) -> np.ndarray:
        product = super().couple(values)
        moves = self.groups.at_rows(self.solved(self.groups.sums(product)))
        return product - super().couple(self.curvature * moves)

    def cross(self, columns: np.ndarray, latents: np.ndarray) -> np.ndarray:
        """Return the negative Hessian between the weights and the effects: M × K × effects."""
        hessians = _row_hessians(self)
        return np.stack([self.groups.sums(columns * each[latents]) for each in hessians], axis=1)

    def gram(self, columns: np.ndarray, latents: np.ndarray) -> np.ndarray:
        whole = super().gram(columns, latents)
        if not len(columns):
            return whole
        cross = _by_block(self.cross(columns, latents), len(self.roots)).transpose(1, 2, 0)
        taken = (self.roots.swapaxes(1, 2) @ cross).reshape(-1, len(columns))
        whole.flat[:: len(whole) + 1] *= 1 + _ROUNDING
        return whole - taken.T @ taken


def _row_hessians(quadratic: Quadratic) -> np.ndarray:
    """Return K × K × N."""
    curvature, shares = quadratic.curvature, quadratic.shares
    coupling = 0 if shares is None else shares[:, None]
    return (np.eye(len(curvature))[..., None] - coupling) * curvature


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
        self.n_latent, self.variances = len(modes), variances * np.ones(modes.shape)

    def _at(self, latent: np.ndarray, effects: np.ndarray) -> ProfiledQuadratic:
        local = self._expand(latent + self.groups.at_rows(effects))
        value = local.value - 0.5 * float(np.sum(effects**2 / self.variances))
        return ProfiledQuadratic(value, *local[1:])

    def _roots(self, local: Quadratic) -> np.ndarray:
        variances = _by_block(self.variances, self.groups.n_blocks)
        count, width = variances.shape
        grams = self.groups.grams(_row_hessians(local)).transpose(2, 0, 3, 1, 4)
        prior = np.eye(width) / variances[:, None]
        return covariance_roots(grams.reshape(count, width, width) + prior)

    def expand(self, latent: np.ndarray) -> ProfiledQuadratic:
        effects, local = self.modes, self._at(latent, self.modes)
        for n_steps in range(_NEWTON_STEPS + 1):
            local.groups, local.roots = self.groups, self._roots(local)
            gradient = self.groups.sums(local.gradient) - effects / self.variances
            step, least_gain = local.solved(gradient), _TOL * (1 + 1e-3 * abs(local.value))
            if n_steps == _NEWTON_STEPS or not np.vdot(step, gradient) > least_gain:
                break
            for _ in range(_HALVINGS):
                if (trial := self._at(latent, effects + step)).value > local.value:
                    break
                step = step / 2
            else:
                break
            effects, local = effects + step, trial
        self.modes = effects
        return local

    def log_determinant(self, quadratic: ProfiledQuadratic) -> float:
        """Return that of the effects' prior covariance over their conditional one."""
        diagonals = quadratic.roots.diagonal(axis1=1, axis2=2)
        return float(np.log(self.variances).sum() - 2 * np.log(diagonals).sum())

    def effects(
        self, latent: np.ndarray, columns: np.ndarray, latents: np.ndarray, root: np.ndarray
    ) -> Effects:
        """Return their posterior, given the functions' mode and the weights' covariance root."""
        quadratic = self.expand(latent)
        moves = -quadratic.solved(quadratic.cross(columns, latents))
        count, width, _ = quadratic.roots.shape
        spread = quadratic.roots.reshape(count, self.n_latent, -1, width).swapaxes(0, 1)
        return Effects(self.modes, np.tensordot(moves, root, (0, 0)), spread.copy())
