"""How many rows and steps each part of a default fit gets. Size never changes the model."""

FEWEST_ROWS = 15
"""On fewer, no score can tell one model from another."""
WHOLE_ROWS = 500
"""Up to here the kernel is learnt from all the rows at once; beyond, from batches of them."""
SAMPLE_ROWS, PATCH_ROWS = 256, 128
"""In a batch of random rows, and in one of neighbours."""
GUESSING_ROWS = 2_000
"""Enough for a first guess, such as a periodogram's peak."""
SCORED_ROWS = 2_000
"""On which likelihoods compete. They give the noise's sd to 2%."""
PROCESS_ROWS = 8_000
"""The most that the reference process sees. The estimator's own fit goes on to all."""
JUDGED_ROWS = 1_000
"""That are left out in turn to set the error bars of a fit to more rows than that."""
NEIGHBOURS = 64
"""From which `GPR` and `GPC` predict what their inducing rows leave."""


def _for_classes(count: int, n_functions: int) -> int:
    """Each class has a matrix of its own, whose cost is cubic in the rows."""
    return round(count * min(1.0, 3 / n_functions) ** (1 / 3))


def exact_rows(n_functions: int) -> int:
    """Return the rows up to which the reference process is exact."""
    return _for_classes(600, n_functions)


def inducing_rows(n_functions: int) -> int:
    """Return those through which it finds its sites beyond that."""
    return _for_classes(300, n_functions)


def kept_rows(n_functions: int) -> int:
    """Return the rows up to which `GPR` and `GPC` are exact."""
    return _for_classes(1_000, n_functions)


def n_evaluations(is_first: bool) -> int:
    """Return the most that L-BFGS gets, from a first guess or on from an earlier mode."""
    return 30 if is_first else 10


def n_steps(n_rows: int, is_propagated: bool) -> int:
    """Return Adam's from a first guess. A step that also moves the sites costs more."""
    steps = 150 if n_rows <= 3 * WHOLE_ROWS else 250
    return steps // 2 if is_propagated else steps
