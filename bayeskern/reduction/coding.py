"""Sparse codes: the few weights s for which a dictionary's atoms add up to a signal."""

import warnings
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, sparse
from sklearn.linear_model import orthogonal_mp
from sklearn.utils.validation import check_array

from bayeskern.reduction.elastic_net import tie_breakers
from bayeskern.reduction.homotopy import lasso_until
from bayeskern.reduction.projection import column_norms, svd, unit_columns
from bayeskern.runtime.progress import counted, reported
from bayeskern.runtime.threads import interruptible
from bayeskern.support.inputs import in_days
from bayeskern.support.parameters import COUNT, NON_NEGATIVE, POSITIVE, check_values, one_of

CODER_RULES = {
    "method": one_of("basis_pursuit", "denoising", "robust", "omp", "bayesian"),
    "epsilon": NON_NEGATIVE | None,
    "n_nonzero": COUNT | None,
    "error_weight": POSITIVE | None,
}
_OPTIONS = {"epsilon": ("denoising", "omp"), "n_nonzero": ("omp",), "error_weight": ("robust",)}
_DEFAULT_MISFIT = 0.05
_EXACT = 1e-6


@reported
def sparse_code(
    X: ArrayLike,
    dictionary: ArrayLike,
    method: str = "basis_pursuit",
    *,
    epsilon: float | None = None,
    n_nonzero: int | None = None,
    error_weight: float | None = None,
) -> np.ndarray:
    """Return sparse codes such that `codes @ dictionary` reproduces X.

    Parameters
    ----------
    X : array of shape (n_features,) or (n_signals, n_features)
        The signals.
    dictionary : array of shape (n_atoms, n_features)
        One atom per row, as in scikit-learn. Below, D has them as columns.
    method : {"basis_pursuit", "denoising", "robust", "omp", "bayesian"}, default='basis_pursuit'
        - "basis_pursuit": min ‖s‖₁ subject to Ds = x.
        - "denoising": min ‖s‖₁ subject to ‖Ds − x‖ ≤ `epsilon`.
        - "robust": min ‖s‖₁ + `error_weight`·‖t‖₁ subject to Ds + t = x, for a few gross errors.
        - "omp": add atoms greedily, up to `n_nonzero` or until ‖Ds − x‖ ≤ `epsilon`.
        - "bayesian": maximise the evidence over a precision for each atom, and the noise.
    epsilon : float, optional
        In the units of X. By default 5% of ‖x‖ for "denoising", and an exact fit for "omp".
    n_nonzero : int, optional
        For "omp": the most atoms in a code.
    error_weight : float, optional
        By default, an error costs as much as an atom of typical norm that would absorb it.

    Returns
    -------
    ndarray of shape (n_atoms,) or (n_signals, n_atoms)
        The codes.

    Raises
    ------
    ValueError
        If "basis_pursuit" or "denoising" has no solution, as x is too far from the atoms' span.

    References
    ----------
    Chen, Donoho and Saunders (1998). Atomic decomposition by basis pursuit. *SIAM Journal on
    Scientific Computing* 20, 33–61.

    Examples
    --------
    >>> import numpy as np
    >>> import bayeskern as bk
    >>> dictionary = np.random.default_rng(0).normal(size=(30, 12))
    >>> code = bk.sparse_code(2 * dictionary[3] - dictionary[7], dictionary)
    >>> np.flatnonzero(code.round(6)), code[[3, 7]].round(6)
    (array([3, 7]), array([ 2., -1.]))
    """
    check_values("sparse_code", CODER_RULES, locals())
    signals = check_array(in_days(X)[0], dtype=np.float64, ensure_2d=False, input_name="X")
    atoms = check_array(in_days(dictionary)[0], dtype=np.float64, input_name="dictionary").T
    if signals.shape[-1] != len(atoms):
        raise ValueError(
            f"X has {signals.shape[-1]} features but the dictionary's atoms, its rows, have "
            f"{len(atoms)}."
        )
    coder = Coder(atoms, method, epsilon, n_nonzero, error_weight)
    rows = np.atleast_2d(signals)
    if method in ("basis_pursuit", "denoising"):
        coder.require_reach(rows)
    codes = [coder(row) for row in counted(rows, "Coding rows")]
    return np.array(codes).reshape(*signals.shape[:-1], -1)


def check_options(method: str, **options: float | None) -> None:
    """Refuse an option that the method would ignore."""
    for name, value in options.items():
        if value is not None and method not in _OPTIONS[name]:
            users = " or ".join(map(repr, _OPTIONS[name]))
            raise ValueError(f"{name} applies to method={users}, not to {method!r}.")


class Coder:
    """Codes signals on fixed atoms, the columns of a matrix.

    The methods that bound the residual code the part of a signal that the atoms span.
    """

    def __init__(
        self,
        atoms: np.ndarray,
        method: str,
        epsilon: float | None,
        n_nonzero: int | None,
        error_weight: float | None,
    ) -> None:
        check_options(method, epsilon=epsilon, n_nonzero=n_nonzero, error_weight=error_weight)
        self.method, self.epsilon, self.n_nonzero = method, epsilon, n_nonzero
        norms = column_norms(atoms)
        self.used = norms > 0
        if not self.used.any():
            raise ValueError("Every atom of the dictionary is zero.")
        # The solvers have absolute tolerances, so they see atoms and signals of about unit norm.
        self.scale = np.median(norms[self.used])
        self.error_weight = 1.0 if error_weight is None else error_weight * self.scale
        self.atoms = atoms[:, self.used] / self.scale
        self.span = None
        if method not in ("robust", "bayesian"):
            span = _span(unit_columns(self.atoms))
            if span.shape[1] < len(span):
                self.span, self.atoms = span, span.T @ self.atoms

    def require_reach(self, signals: np.ndarray) -> None:
        """Refuse signals that no combination of atoms comes close enough to."""
        if self.span is None:
            return
        distances = column_norms(signals.T - self.span @ (signals @ self.span).T)
        for row, (signal, distance) in enumerate(zip(signals, distances, strict=True)):
            size = np.linalg.norm(signal)
            if distance > max(self._tolerance(size), _EXACT * size):
                raise ValueError(
                    f"No code fits signal {row}: it lies {distance:.3g} from the span of the "
                    "atoms. Use method='denoising' with a larger epsilon, or method='bayesian'."
                )

    def __call__(self, signal: np.ndarray) -> np.ndarray:
        code = np.zeros(len(self.used))
        size = np.linalg.norm(signal)
        tolerance = self._tolerance(size)
        if size <= tolerance:
            return code
        unit, slack = signal / size, (tolerance / size) ** 2
        if self.span is not None:
            unit = unit @ self.span
            outside = max(1 - unit @ unit, 0.0)
            slack -= outside if outside <= slack else 0.0
        code[self.used] = self._solve(unit, slack) * size / self.scale
        return code

    def _tolerance(self, size: np.floating) -> float:
        if self.epsilon is not None:
            return self.epsilon
        return float(_DEFAULT_MISFIT * size) if self.method == "denoising" else 0.0

    def _solve(self, signal: np.ndarray, slack: float) -> np.ndarray:
        match self.method:
            case "robust":
                return least_l1(self.atoms, signal, self.error_weight)
            case "omp":
                return _greedy(self.atoms, signal, slack, self.n_nonzero)
            case "bayesian":
                return _bayesian(self.atoms, signal)
        if slack < _EXACT**2:
            return least_l1(self.atoms, signal)
        favour = tie_breakers(self.atoms.shape[1])
        segment = lasso_until(self.atoms.T * favour[:, None], signal, slack)
        if not segment.is_within(slack):
            # Nearly dependent atoms end the path short of a fit this close; the exact one serves.
            return least_l1(self.atoms, signal)
        return cut_segment(segment.weights, segment.residuals, slack) * favour


def _span(atoms: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of the columns."""
    left, sizes, _ = svd(atoms)
    return left[:, sizes > sizes[0] * max(atoms.shape) * np.finfo(float).eps]


def cut_segment(knots: np.ndarray, residuals: np.ndarray, slack: float) -> np.ndarray:
    """Return the first point between two knots, the rows, whose squared residual is `slack`."""
    start, step = residuals[0], residuals[-1] - residuals[0]
    excess, slope = start @ start - slack, -(start @ step)
    if excess <= 0 or slope <= 0:
        return knots[0]
    fraction = excess / (slope + np.sqrt(max(slope**2 - excess * (step @ step), 0.0)))
    return knots[0] + min(fraction, 1.0) * (knots[-1] - knots[0])


def least_l1(
    atoms: np.ndarray,
    signal: np.ndarray,
    error_weight: float | None = None,
    sum_to_one: bool = False,
) -> np.ndarray:
    """Solve basis pursuit, with an error term if it has a weight, as a linear programme."""
    n_features, n_atoms = atoms.shape
    matrix, costs = sparse.csc_array(atoms), np.ones(n_atoms)
    if error_weight is not None:
        matrix = sparse.hstack([matrix, sparse.eye_array(n_features)])
        costs = np.append(costs, np.full(n_features, error_weight))
    if sum_to_one:
        matrix = sparse.vstack([matrix, (np.arange(len(costs)) < n_atoms)[None].astype(float)])
        signal = np.append(signal, 1.0)
    equations = {"A_eq": sparse.hstack([matrix, -matrix]), "b_eq": signal}
    solve = partial(optimize.linprog, method="highs-ds", options={"presolve": False})
    result = interruptible(30 * n_features * matrix.nnz, solve, np.tile(costs, 2), **equations)
    if not result.success:
        raise RuntimeError(f"The linear programme for a sparse code failed: {result.message}")
    code = np.subtract(*np.split(result.x, 2))[:n_atoms]
    return np.where(np.abs(code) > 1e-9 * np.abs(code).max(), code, 0.0)


def _greedy(atoms: np.ndarray, signal: np.ndarray, slack: float, most: int | None) -> np.ndarray:
    norms = column_norms(atoms)
    unit = atoms / norms
    most = min(*atoms.shape, most or atoms.shape[1])
    slack = max(slack, _EXACT**2)
    if signal @ signal <= slack:
        return np.zeros(len(norms))
    with warnings.catch_warnings():
        # It warns when the signal is fitted exactly with atoms to spare, which is success.
        warnings.filterwarnings("ignore", "Orthogonal matching pursuit ended prematurely")
        path = orthogonal_mp(unit, signal, n_nonzero_coefs=most, return_path=True)
    path = path.reshape(len(norms), -1)[:, :most]
    squares = column_norms(signal[:, None] - unit @ path) ** 2
    return path[:, np.argmax(squares <= max(slack, squares.min()))] / norms


def _bayesian(atoms: np.ndarray, signal: np.ndarray) -> np.ndarray:
    """Return the posterior mean at the type-II optimum, with a prior against each atom's use."""
    from bayeskern.evidence.rounds import maximize
    from bayeskern.solvers.active_set import Settings, Start
    from bayeskern.solvers.design import Design
    from bayeskern.solvers.quadratic import LeastSquares

    n_features, n_atoms = atoms.shape
    design = Design.of(atoms.T)
    likelihood = LeastSquares(signal[None] * np.sqrt(n_features), np.ones(n_features), np.zeros(1))
    # With atoms to spare the evidence alone would fit the noise. Naming an atom takes this much.
    penalty = float(np.log(n_atoms))
    fits = [maximize(design, likelihood, Settings(penalty=penalty))]
    # Atoms that help only together are found under a low penalty, and then given the full one.
    low_penalty = Settings(penalty=penalty / 3, most_active=n_features // 2 + 1)
    loose = maximize(design, likelihood, low_penalty)
    start = Start(loose.bases, loose.latents, loose.precisions)
    fits.append(maximize(design, likelihood, Settings(penalty=penalty), start=start))
    best = max(fits, key=lambda fit: fit.mode.log_evidence - penalty * len(fit.bases))
    code = np.zeros(n_atoms)
    code[best.bases] = best.mode.means[0] / (best.scales * np.sqrt(n_features))
    return code
