"""Finding a kernel's structure from the data."""

import time
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from bayeskern.comparison import refitting
from bayeskern.comparison.comparing import assemble, compare
from bayeskern.comparison.contenders import Refitted, attempt
from bayeskern.comparison.problem import Problem, Split
from bayeskern.comparison.refitting import Outcome
from bayeskern.comparison.structures import search
from bayeskern.comparison.structures.result import KernelSearch
from bayeskern.comparison.structures.rows import Input, Rows
from bayeskern.comparison.structures.scoring import Scored
from bayeskern.comparison.structures.search import Budget, StructurePosterior
from bayeskern.encoding.cells import as_table
from bayeskern.encoding.encoder import holding_out
from bayeskern.estimators import GPC, GPR
from bayeskern.fitting.calibration import allowing_for
from bayeskern.fitting.choice import likelihood
from bayeskern.fitting.choice.folds import Folds
from bayeskern.fitting.choice.stages import Stage
from bayeskern.fitting.options import default_kernel
from bayeskern.kernels import Constant, Kernel
from bayeskern.runtime import one_blas_thread, require_memory
from bayeskern.runtime.progress import remark, reported
from bayeskern.support.docstrings import documented
from bayeskern.support.parameters import check_counts

_FEWEST_ROWS, _MOST_ROWS = 10, 2_000
_MOST_CENTRES = 1_000
_TIME_SHARES = 0.6, 0.8, 1.0  # of max_time, by which the search, the weighing and the fits end
_KEPT_IN_HASTE = 3  # structures, after Ctrl-C
_MATRICES = 40  # of rows × rows, for a long structure and its derivatives


@reported
@documented(compare)
def search_kernels(
    X: Any,
    y: Any,
    *,
    task: str | None = None,
    cv: Any = None,
    groups: Any = None,
    max_time: float | None = None,
    max_rows: int = 300,
    random_state: Any = 0,
    n_jobs: int | None = None,
    progressbar: bool | None = None,
) -> KernelSearch:
    """Search sums and products of simple kernels, and return a posterior over their structures.

    One fold is set aside first. The search never sees it, so it gives the held-out scores. The best
    structures are then weighed on all rows. Ctrl-C ends the search and keeps what it has found.

    Parameters
    ----------
    X : array or DataFrame of shape (n_samples, n_features)
        As for `GPR`, or a vector. A lone column, or a lone column of dates, may have change points.
    y : array of shape (n_samples,) or (n_samples, n_outputs)
        Numbers, in one column or several that share a structure, or labels.
    task : {"regression", "classification"}, optional
        Needed only where y leaves it open, as for `compare`.
    cv : int, splitter or list of (train, test), optional
        As for `compare`, but only the last fold is held out.
    max_time : float, optional
        Seconds. The best structure is always fitted, which may take a little longer.
    max_rows : int, default=300
        The most rows that a candidate is scored on. The best are weighed on twice as many.
    random_state : int or Generator, default=0
        Seeds the fold and the importance sampling.
    n_jobs : int, optional
        Workers: those of the active joblib backend, or else processes, which start once the search
        has lasted a few seconds. Results do not depend on it.

    Returns
    -------
    KernelSearch
        A `Comparison` whose names are formulas, the most probable first.

    References
    ----------
    Duvenaud, Lloyd, Grosse, Tenenbaum and Ghahramani (2013). Structure discovery in nonparametric
    regression through compositional kernel search. *ICML*.

    Lloyd, Duvenaud, Grosse, Tenenbaum and Ghahramani (2014). Automatic construction and
    natural-language description of nonparametric regression models. *AAAI*.

    Examples
    --------
    >>> t = np.linspace(0, 8, 80)
    >>> y = t / 2 + np.sin(2 * np.pi * t) + np.random.default_rng(0).normal(0, 0.2, 80)
    >>> bk.search_kernels(t, y).best
    'linear + periodic'
    """
    started, rng = time.time(), np.random.default_rng(random_state)
    _check_limits(max_time, max_rows)
    deadlines = [started + share * (max_time or np.inf) for share in _TIME_SHARES]
    problem = Problem.of(as_table(X), y, refitting.is_classification({}, y, task), groups)
    if len(problem.y) < _FEWEST_ROWS:
        raise ValueError(f"A search needs {_FEWEST_ROWS} rows or more; there are {len(problem.y)}.")
    size = _MATRICES * min(2.0 * max_rows, len(problem.y)) ** 2
    require_memory(size, f"A search on {max_rows:,} rows", "Lower max_rows.")
    split, seed = problem.splits(cv, rng)[-1], int(rng.integers(2**31))
    budget = Budget(n_jobs, deadlines[0])
    ranked, seen = search.explore(_rows(problem, split.train, max_rows, "auto"), budget)
    noise = "varying" if seen.noise_shape else "constant"
    rows = _rows(problem, np.arange(len(problem.y)), 2 * max_rows, noise)
    most = _KEPT_IN_HASTE if budget.stopped_by == "Ctrl-C" else None
    chosen = search.shortlist(ranked)[:most]
    budget.deadline = deadlines[1]
    posterior = search.weigh(chosen, rows, budget, seed)
    budget.deadline = deadlines[2]
    with one_blas_thread(), holding_out():
        result = _result(problem, split, posterior, (chosen, seen), budget, seed)
    result.notes[:] = _notes(problem, len(ranked), (seen, posterior.rows), budget)
    return result


def _check_limits(max_time: Any, max_rows: Any) -> None:
    if max_time is not None and not (isinstance(max_time, Real) and float(max_time) > 0):
        raise ValueError(f"max_time must be a positive number of seconds; got {max_time!r}.")
    check_counts(_FEWEST_ROWS, max_rows=max_rows)
    if max_rows > _MOST_ROWS:
        raise ValueError(f"max_rows is at most {_MOST_ROWS:,}, as time grows with its cube.")


def _estimator(problem: Problem, kernel: Kernel, noise: str, **settings: Any) -> Any:
    settings.setdefault("max_centres", _MOST_CENTRES if len(problem.y) > _MOST_CENTRES else None)
    if problem.classes is not None:
        return GPC(kernel, **settings)
    return GPR(kernel, likelihood="gaussian", noise=noise, multi_output="shared", **settings)


def _rows(problem: Problem, chosen: np.ndarray, most: int, noise: str) -> Rows:
    """Read some rows as the estimators do, by fitting a constant; and so learn their noise too."""
    constant = _estimator(problem, Constant(), "constant", max_centres=1)
    pilot = refitting.fit_rows(constant, problem, chosen)
    encoder, count = pilot.encoder_, pilot.n_features_in_
    names = getattr(pilot, "feature_names_in_", np.arange(count)).tolist()
    kinds = list(getattr(pilot, "time_kinds_", None) or ["number"] * count)
    inputs = []
    for j, (name, kind) in enumerate(zip(names, kinds, strict=True)):
        is_ordered = count == 1 or (kind == "date" and kinds.count(kind) == 1)
        column = Input(name, tuple(encoder.groups[j].tolist()), kind, is_ordered)
        if (category := encoder.categories.get(j)) is not None:
            levels = tuple(zip(category.labels, category.values, strict=False))
            column = column._replace(kind="category", levels=levels)
        inputs.append(column)
    fit = pilot.fits_[0]
    data = fit.model.data.take(fit.model.data.sample(most))
    options = replace(fit.options, kernel=default_kernel(is_augmented=False), noise=noise)
    rows = Rows.of(data, inputs)
    if not options.learns_noise_shape(data):
        return rows
    with one_blas_thread():
        stage = likelihood.chosen(Stage.first(options, data), Folds())
    return replace(rows, noise_shape=stage.data.noise_shape, optimism=stage.optimism)


def _weighted(problem: Problem, outliers: Any) -> Problem:
    """Give these rows no weight in a fit."""
    weights = np.ones(len(problem.y))
    weights[list(outliers)] = 0.0
    return problem if weights.all() else replace(problem, weights=weights)


def _fit(stages: list[tuple[Problem, Any]], job: tuple[int, Any]) -> tuple[int, list[Outcome]]:
    pairs = zip(stages, job[1], strict=True)
    return job[0], [attempt(rows, 0, (Refitted(model), split)) for (rows, split), model in pairs]


def _result(
    problem: Problem,
    split: Split,
    posterior: StructurePosterior,
    searched: tuple[list[Scored], Rows],
    budget: Budget,
    seed: int,
) -> KernelSearch:
    """Fit each structure to all rows, and as the search left it to the rows that the search saw."""
    remark("fitting the best")
    rows, (chosen, seen) = posterior.rows, searched
    earlier = {scored.structure.key: scored.structure.scaled_kernel(seen)[0] for scored in chosen}
    kernels = [
        (scored.structure.scaled_kernel(rows)[0], earlier[scored.structure.key])
        for scored in posterior.scored
    ]
    noise = "varying" if rows.noise_shape else "constant"
    jobs = [
        (place, tuple(_estimator(problem, kernel, noise, random_state=seed) for kernel in pair))
        for place, pair in enumerate(kernels)
    ]
    whole = _weighted(problem, rows.outliers)
    part = _weighted(problem, split.train[list(seen.outliers)])
    task = partial(_fit, [(whole, None), (part, split)])
    outcomes = dict([task(jobs[0])])
    try:
        outcomes.update(budget.run(task, jobs[1:], prefer="threads"))
    except KeyboardInterrupt:
        budget.stopped_by = "Ctrl-C"
    names = {place: posterior.scored[place].structure.formula(rows) for place in outcomes}
    errors = {
        names[i]: outcome.error for i, pair in outcomes.items() for outcome in pair if outcome.error
    }
    sound = {place: name for place, name in names.items() if name not in errors}
    if not sound:
        raise next(iter(errors.values()))
    for place in sound:
        fitted, count = outcomes[place][0].value, len(posterior.scored[place].structure.point)
        fitted.fits_ = [allowing_for(fit, count) for fit in fitted.fits_]
    held_out = {name: outcomes[place][1].value for place, name in sound.items()}
    fits = {name: outcomes[place][0].value for place, name in sound.items()}
    seconds = {name: outcomes[place][0].seconds for place, name in sound.items()}
    comparison = assemble(problem, [split], held_out, fits, seconds=seconds, errors=errors)
    posterior = replace(posterior, scored=[posterior.scored[place] for place in sound])
    return KernelSearch.of(comparison, posterior)


def _notes(problem: Problem, n_tried: int, stages: tuple[Rows, Rows], budget: Budget) -> list[str]:
    seen, rows = (len(stage.X) for stage in stages)
    notes = [
        f"The search scored {n_tried:,} structures on {seen:,} distinct rows, and weighed the "
        f"best on {rows:,}. Probabilities are among those listed."
    ]
    if outliers := sorted(stages[1].outliers):
        notes.append(
            "These rows, counted from 0, lie so far from what the others predict that they were "
            f"left out of the weighing and the fits: {', '.join(map(str, outliers))}."
        )
    if problem.classes is not None:
        notes.append(
            "Structures are scored by a process on the classes' indicators, so log_z is not that "
            "of the labels, and the probabilities are rough."
        )
    if budget.stopped_by:
        notes.append(f"{budget.stopped_by} cut the search short, so a better structure may exist.")
    return notes
