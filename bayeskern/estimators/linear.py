"""What the estimators on X's own columns share: coefficients, inclusion and credible sets."""

from collections.abc import Hashable, Mapping
from dataclasses import KW_ONLY, replace
from typing import Any, ClassVar

import numpy as np
from scipy.special import ndtr, ndtri
from sklearn.utils.validation import check_is_fitted

from bayeskern.estimators import selection
from bayeskern.estimators.attributes import one_or_all, per_fit
from bayeskern.estimators.effects import MOST_DRAWS, Importance
from bayeskern.estimators.selection import ColumnDraws
from bayeskern.fitting.fitted import Fit
from bayeskern.fitting.options import Options
from bayeskern.inference.latent_at import LatentAt
from bayeskern.model.priors import ARD
from bayeskern.runtime.progress import Reporting, reported_method
from bayeskern.solvers.shrinkage import group_heads
from bayeskern.support.conventions import central_levels, checked_prob
from bayeskern.support.docstrings import documented
from bayeskern.support.lazy import pd
from bayeskern.support.parameters import check_values, number, with_parameters
from bayeskern.support.rows import fixed_sample

_MIN_PURITY = 0.5
_BY_COEFFICIENT = "coef", "sd", "lower", "upper", "sign_probability"


def _by_feature(fit: Fit, values: np.ndarray) -> np.ndarray:
    """Spread values for the posterior's bases over all columns, with 0 for the pruned."""
    result = np.zeros((len(values), len(fit.model.data.variances)))
    result[:, fit.posterior.basis.indices] = values
    return result


def _coefficients(fit: Fit) -> np.ndarray:
    """The weights' posterior mean. As in scikit-learn, two classes give one row."""
    weights = _by_feature(fit, fit.posterior.weights)
    return weights if fit.model.data.n_classes else one_or_all(weights)


def _intercept(fit: Fit) -> np.ndarray:
    intercept = fit.posterior.intercept
    return intercept if fit.model.data.n_classes else one_or_all(intercept)


def _relevances(fit: Fit) -> np.ndarray:
    """The root mean square change in y (in its sd), or in the logit, for one sd of each column."""
    data, posterior = fit.model.data, fit.posterior
    squares = _by_feature(fit, posterior.weights**2 + posterior.weight_variances)
    return np.sqrt(squares * data.variances) / fit.model.scale[:, None]


def _importance(fit: Fit, draws: ColumnDraws, sources: np.ndarray) -> Importance:
    """For a linear model it is the sd of a column's term, exactly."""
    data, owners, count = fit.model.data, sources[draws.columns], sources.max() + 1
    weights = draws.weights[:: (len(draws.weights) - 1) // MOST_DRAWS + 1]
    sizes, direction = np.zeros((*weights.shape[:2], count)), np.zeros((weights.shape[1], count))
    sizes[..., owners] = np.abs(weights) * np.sqrt(data.variances[draws.columns])
    for j in np.flatnonzero(np.bincount(owners) > 1):
        columns = weights[..., owners == j]
        covariance = np.cov(data.X[:, draws.columns[owners == j]].T, aweights=data.weights, ddof=0)
        sizes[..., j] = np.sqrt(np.abs(np.sum(columns @ covariance * columns, axis=-1)))
    is_first = draws.columns < count
    direction[:, owners[is_first]] = np.sign(draws.weights.mean(axis=0)[:, is_first])
    return Importance(sizes, direction)


def _inclusion(draws: ColumnDraws, labels: np.ndarray) -> np.ndarray:
    """Return the probability that any encoded column with each label is in: functions × labels."""
    result = np.zeros((draws.weights.shape[1], labels.max() + 1))
    used, included = selection.merged(draws.weights != 0, labels[draws.columns])
    result[:, used] = included.mean(axis=0)
    return result


def _summarize(
    fit: Fit, draws: ColumnDraws, sources: np.ndarray, prob: float
) -> dict[str, np.ndarray]:
    """Return functions × the user's columns for each column of the summary."""
    weights, posterior, count = draws.weights, fit.posterior, sources.max() + 1
    if posterior.is_normal and not selection.needs_chain(fit):
        mean, sd = posterior.weights, np.sqrt(posterior.weight_variances)
        lower, upper = (mean + ndtri(level) * sd for level in central_levels(prob))
        sign = ndtr(np.abs(mean) / (sd + 1e-300))
    else:
        mean, sd = weights.mean(axis=0), weights.std(axis=0)
        lower, upper = np.quantile(weights, central_levels(prob), axis=0)
        sign = np.maximum(np.mean(weights > 0, axis=0), np.mean(weights < 0, axis=0))
    spread = np.zeros((5, len(mean), len(sources)))
    spread[..., draws.columns] = mean, sd, lower, upper, sign
    columns = dict(zip(_BY_COEFFICIENT, spread[..., :count], strict=True))
    if selection.has_atom(fit.options.prior):
        del columns["sign_probability"]
        columns["inclusion"] = _inclusion(draws, sources)
    squares = (spread[0] ** 2 + spread[1] ** 2) * fit.model.data.variances
    totals = np.array([np.bincount(sources, square) for square in squares])
    return columns | {"relevance": np.sqrt(totals) / fit.model.scale[:, None]}


def _independent_share(fit: Fit, dates: np.ndarray) -> float:
    """Return what a row is worth for a slope, if noise and column are AR(1) (Bartlett, 1935)."""
    data, likelihood = fit.model.data, fit.model.bound
    f = LatentAt(fit.posterior, data.X, conditions=data.conditions).mean
    residuals = (likelihood.link(data.y) + data.conditions.offset - f)[0]
    # Rows of one date must not come in the order of their targets.
    order = np.lexsort([fixed_sample(len(f[0]), len(f[0])), data.X[:, dates[0]]])
    values = np.column_stack([residuals, np.delete(data.X, dates, axis=1)])[order]
    values -= values.mean(axis=0)
    noise, *columns = np.sum(values[1:] * values[:-1], 0) / (np.sum(values**2, 0) + 1e-300)
    product = noise * max(columns, default=1.0)
    is_clear = likelihood.has_noise and noise > 3 / np.sqrt(len(values)) and product > 0
    return (1 - product) / (1 + product) if is_clear else 1.0


def _positions(groups: Any, names: np.ndarray) -> list[list[int]]:
    """Return the user's columns in each of ``feature_groups``."""
    groups = list(groups.values()) if isinstance(groups, Mapping) else groups
    if not np.iterable(groups) or any(isinstance(g, str) or not np.iterable(g) for g in groups):
        raise ValueError(
            "feature_groups must be a list or a dict of lists of columns, such as "
            f"[['a', 'b'], ['c', 'd']]; got {groups!r}."
        )
    places = dict(enumerate(range(len(names)))) | {n: j for j, n in enumerate(names.tolist())}
    members = [name for group in groups for name in group]
    if unknown := [n for n in members if not isinstance(n, Hashable) or n not in places]:
        raise ValueError(f"feature_groups names {unknown[0]!r}, which is no column of X.")
    counts = np.bincount([places[name] for name in members], minlength=1)
    if counts.max() > 1:
        name = names.tolist()[counts.argmax()]
        raise ValueError(f"feature_groups names {name!r} twice; a column can be in only one group.")
    return [[places[name] for name in group] for group in groups]


@with_parameters
@documented()
class LinearModel(Reporting):
    """A mixin for the estimators whose bases are the columns of X."""

    _most_indicators: ClassVar[int] = 1_000

    _: KW_ONLY
    feature_groups: Any = None
    solver: str = "sequential"

    coef_ = per_fit(_coefficients, stack=True)
    intercept_ = per_fit(_intercept, stack=True)
    feature_relevance_ = per_fit(lambda fit: one_or_all(_relevances(fit)), stack=True)

    @property
    def _sources(self: Any) -> np.ndarray:
        """As the encoder's, which plain numbers are spared."""
        return np.arange(self.n_features_in_) if self._encoder is None else self._encoder.sources

    def _options(self: Any, X: np.ndarray) -> Options:
        """Give the prior its groups: each category's columns, and those that the user named."""
        options = super()._options(X)  # type: ignore[misc]
        prior, is_named = options.prior, self.feature_groups is not None
        if is_named and not (isinstance(prior, ARD) and prior.groups is None):
            raise ValueError(
                "feature_groups needs prior='ard', without groups of its own: only under it do "
                f"columns enter and leave. Got {prior!r}."
            )
        if not isinstance(prior, ARD) or prior.groups or not (is_named or self._encoder):
            return options
        labels = np.arange(X.shape[1]) if self._ties is None else self._ties.copy()
        for places in _positions(self.feature_groups, self._input_names) if is_named else ():
            labels[np.isin(self._sources, places)] = min(places, default=0)
        groups: Any = [np.flatnonzero(labels == j) for j in np.flatnonzero(np.bincount(labels) > 1)]
        return replace(options, prior=replace(prior, groups=groups))

    def _fit_with_gaps(self: Any, fit: Any, weights: np.ndarray) -> None:
        """Rows whose noise is correlated from one date to the next count for less."""
        super()._fit_with_gaps(fit, weights)  # type: ignore[misc]
        dates = np.flatnonzero(np.equal(getattr(self, "time_kinds_", ["number"]), "date"))
        if self.calibrate and len(dates):
            share = min(_independent_share(each, dates) for each in self.fits_)
            if share < 1:
                super()._fit_with_gaps(fit, share * weights)  # type: ignore[misc]

    def _draws(self: Any) -> list[ColumnDraws]:
        check_is_fitted(self)
        if "draws" not in self._derived:
            pairs = zip(self._saved_draws or [None] * len(self.fits_), self.fits_, strict=True)
            self._derived["draws"] = [saved or selection.column_draws(fit) for saved, fit in pairs]
        return self._derived["draws"]

    def _require_atom(self: Any, what: str, error: type[Exception]) -> None:
        check_is_fitted(self)
        if not selection.has_atom(prior := self.fits_[0].options.prior):
            raise error(
                f"{what} needs prior='ard': under {prior.name!r} no weight is ever exactly zero. "
                "See sign_probability in summary()."
            )

    @property
    @reported_method
    def inclusion_probability_(self: Any) -> np.ndarray:
        """The posterior probability that each coefficient is not zero."""
        self._require_atom("inclusion_probability_", AttributeError)
        each = np.arange(len(self._sources))
        chances = [one_or_all(_inclusion(drawn, each)) for drawn in self._draws()]
        return one_or_all(np.array(chances))

    def _for_effects(self: Any, output: int, fit: Fit, X: np.ndarray) -> Fit:
        """The slopes allow for which columns are in, as those of `summary` do."""
        if not selection.needs_chain(fit):
            return fit
        slopes = self._draws()[output]
        if slopes.centre is None:  # a file of format 3 has none
            slopes = slopes._replace(centre=X.mean(axis=0))
        return selection.averaged_over_selections(fit, slopes)

    def _importance_parts(self: Any) -> list[Importance]:
        pairs = zip(self.fits_, self._draws(), strict=True)
        return [_importance(*pair, self._sources) for pair in pairs]

    def _summary_columns(self: Any, prob: float) -> dict[str, np.ndarray]:
        """A category of several encoded columns has no one coefficient; see ``coef_``."""
        importances = self._importance_columns(prob, by_class=True)
        pairs = zip(self.fits_, self._draws(), strict=True)
        parts = [_summarize(*pair, self._sources, prob) for pair in pairs]
        columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        categories = self._encoder.categories if self._encoder else {}
        for name in columns.keys() & _BY_COEFFICIENT:
            several = [j for j, category in categories.items() if not category.is_binary]
            columns[name][:, several] = np.nan
        return columns | importances

    def _inclusion_in_any(self, output: int) -> np.ndarray:
        """Return the probability that each of the user's columns is in any function of a fit."""
        draws = self._draws()[output]
        weights = draws.weights.any(axis=1, keepdims=True)
        return _inclusion(draws._replace(weights=weights), self._sources)[0]

    def _credible_sets(
        self: Any, output: int, prob: float, min_purity: float = _MIN_PURITY
    ) -> list[tuple[Any, ...]]:
        """Return each set's positions among the user's columns, its probability and its purity."""
        self._require_atom("A credible set", ValueError)
        check_values("credible_sets", {"min_purity": number(at_least=0, at_most=1)}, locals())
        (columns, weights, correlations, _), sources = self._draws()[output], self._sources
        units = sources[group_heads(self.fits_[output].options.prior.leaders(len(sources)))]
        labels = units[columns[: len(correlations)]]
        used, included = selection.merged(weights[..., : len(labels)].any(axis=1), labels)
        by_label = selection.merged(np.abs(correlations), labels)
        likeness = np.minimum(selection.merged(by_label[1].T, labels)[1], 1)
        np.fill_diagonal(likeness, 1.0)
        sets = selection.credible_sets(included, likeness, checked_prob(prob), min_purity)
        return [(np.unique(sources[np.isin(units, used[chosen])]), *rest) for chosen, *rest in sets]

    @documented()
    def credible_sets(self: Any, prob: float = 0.95, *, min_purity: float = _MIN_PURITY) -> Any:
        """Return small sets of correlated columns, each of which holds a real effect.

        Among near copies the data may not say which column matters, so none has a high inclusion
        probability although one of them surely does.

        Parameters
        ----------
        prob : float, default=0.95
            The least posterior probability that a set holds a real effect, on any class.
        min_purity : float, default=0.5
            The least absolute correlation between two columns of a set.

        Returns
        -------
        DataFrame
            A row for each set, with its ``features`` in the order of X, its ``probability`` and
            its ``purity``. Independent outputs add a level to the index.

        References
        ----------
        Wang, Sarkar, Carbonetto and Stephens (2020). A simple new approach to variable selection in
        regression, with application to genetic fine mapping. *Journal of the Royal Statistical
        Society B* 82, 1273–1300.

        Examples
        --------
        >>> X[:, 1] = X[:, 0] + rng.normal(0, 0.01, 60)
        >>> bk.ARDRegressor(random_state=0).fit(X, y).credible_sets()["features"].tolist()
        [[0, 1]]
        """
        check_is_fitted(self)
        names, tables = self._input_names, []
        for output in range(len(self.fits_)):
            found = self._credible_sets(output, prob, min_purity)
            rows = [(names[places].tolist(), *rest) for places, *rest in found]
            table = pd.DataFrame(rows, columns=["features", "probability", "purity"])
            tables.append(table.astype({"probability": float, "purity": float}).rename_axis("set"))
        if len(tables) == 1:
            return tables[0]
        return pd.concat(tables, keys=self._function_names().tolist(), names=["output"])
