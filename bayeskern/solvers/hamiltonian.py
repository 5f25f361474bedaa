"""A Hamiltonian move on one logit's weights, under the exact logistic likelihood.

Pólya-Gamma augmentation holds a well-classified row's logit nearly still, although the data
hardly constrain it. This move frees those directions.
"""

import numpy as np

from bayeskern.runtime import compiled
from bayeskern.solvers.collapsed import cholesky_with_diagonal, scatter, solve_lower, solve_upper

_LEAPFROG_STEPS = 8


@compiled
def _objective_and_gradient(
    weights: np.ndarray,
    columns: np.ndarray,
    precisions: np.ndarray,
    offset: np.ndarray,
    is_class: np.ndarray,
    counts: np.ndarray,
    with_objective: bool,
) -> tuple[float, np.ndarray]:
    logits, objective = weights @ columns, 0.0
    residuals = np.empty(len(logits))
    for i in range(len(logits)):
        sign = 1.0 if is_class[i] else -1.0
        margin = sign * (logits[i] + offset[i])
        odds = np.exp(-abs(margin))
        residuals[i] = sign * counts[i] * (odds if margin > 0 else 1.0) / (1 + odds)
        if with_objective:
            objective += counts[i] * (min(margin, 0.0) - np.log1p(odds))
    gradient = columns @ residuals
    for j in range(len(weights)):
        gradient[j] -= precisions[j] * weights[j]
        objective -= 0.5 * precisions[j] * weights[j] ** 2
    return objective, gradient


@compiled
def hamiltonian_move(
    weights: np.ndarray,
    columns: np.ndarray,
    precisions: np.ndarray,
    offset: np.ndarray,
    is_class: np.ndarray,
    counts: np.ndarray,
    curvature: np.ndarray,
    step: float,
    rng: np.random.Generator,
) -> bool:
    """Move the weights in place; return whether they moved.

    The mass matrix is the posterior's Hessian at each row's usual ``curvature``, which must not
    depend on the present weights.
    """
    cholesky = cholesky_with_diagonal(
        scatter(np.ascontiguousarray(columns.T), curvature), precisions
    )
    position, momentum, size = weights.copy(), np.empty(len(weights)), len(weights)
    objective, gradient = _objective_and_gradient(
        position, columns, precisions, offset, is_class, counts, True
    )
    threshold = objective - rng.standard_exponential()
    for j in range(size):
        momentum[j] = rng.standard_normal()
        threshold -= 0.5 * momentum[j] ** 2
    for leapfrog in range(_LEAPFROG_STEPS + 1):
        force = solve_lower(cholesky, gradient.reshape(1, size))[0]
        for j in range(size):
            momentum[j] += step * force[j] * (1.0 if 0 < leapfrog < _LEAPFROG_STEPS else 0.5)
        if leapfrog == _LEAPFROG_STEPS:
            break
        velocity = momentum.copy()
        solve_upper(cholesky, velocity)
        for j in range(size):
            position[j] += step * velocity[j]
        is_last = leapfrog == _LEAPFROG_STEPS - 1
        objective, gradient = _objective_and_gradient(
            position, columns, precisions, offset, is_class, counts, is_last
        )
    if not objective - 0.5 * (momentum @ momentum) > threshold:
        return False
    for j in range(size):
        weights[j] = position[j]
    return True
