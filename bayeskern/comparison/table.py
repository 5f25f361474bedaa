"""The result of a comparison."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bayeskern.comparison.averaging import AveragedClassifier, AveragedRegressor
from bayeskern.comparison.marginal.result import MarginalLikelihood
from bayeskern.comparison.predictions import Predictions
from bayeskern.comparison.problem import Split
from bayeskern.comparison.ranking import VARIED
from bayeskern.support.display import Displayed, Section
from bayeskern.support.docstrings import documented

_LEAST_WEIGHT = 1e-6


@documented()
@dataclass(frozen=True, repr=False)
class Comparison(Displayed):
    """Models ranked by held-out log score, as `bayeskern.compare` returns them.

    Attributes
    ----------
    table : DataFrame
        A row for each model, best first; scores that a model cannot give are NaN.

        ``log_score``, ``se``
            The mean held-out log density of a row, in nats, and its standard error.
        ``difference``, ``difference_se``
            The same for its paired difference from the best model's, with the variation between
            refits.
        ``log_evidence``
            What type-II ML maximised on all rows. It is no guide to the ranking.
        ``rmse``, ``coverage`` or ``accuracy``
            Held out, with 95% intervals; for several outputs, the mean over them.
        ``concordance``
            In their place, for censored targets: Harrell's C.
        ``vectors``, ``seconds``
            Of the fit to all rows.
        ``weight``
            The stacking weight. Models that are tied, as ``notes`` says, share theirs equally.
        ``log_z``, ``log_z_se``, ``log_bayes_factor``, ``probability``
            On request: the log marginal likelihood with its Monte Carlo error, its difference
            from the highest, and the posterior probability of the model.
        ``probability_halved``, ``probability_doubled``
            That probability with the scales of every model's priors halved, and doubled.
        ``error``
            Why the model failed, if it did.
    models : dict
        Each sound model, fitted to all rows. A ``pm.Model`` gives a DataTree of draws.
    held_out : dict of Predictions
        Each sound model's held-out predictions, fold after fold.
    rows : array
        The position in X of each of those predictions.
    splits : list of (train, test)
        The folds; empty for PSIS-LOO.
    notes : list of str
        What a reader of the table should know.
    marginals : dict of MarginalLikelihood
        On request: each estimate, with the priors that it rests on.

    Examples
    --------
    >>> X, y = bk.datasets.make_sinc(60, random_state=0)
    >>> result = bk.compare({"curve": bk.RVR("rbf"), "line": bk.RVR("linear")}, X, y)
    >>> result.table["rmse"].round(1).to_dict(), result.method
    ({'curve': 0.1, 'line': 0.3}, 'kfold')
    """

    table: pd.DataFrame
    models: dict[Any, Any]
    held_out: dict[Any, Predictions]
    rows: np.ndarray
    splits: list[Split]
    notes: list[str]
    marginals: dict[Any, MarginalLikelihood] = field(default_factory=dict)

    @property
    def method(self) -> str:
        """``"kfold"`` or ``"loo"``: how all rows of the table were scored."""
        return "kfold" if self.splits else "loo"

    @property
    def best(self) -> Any:
        """The name of the first model."""
        return self.table.index[0]

    @property
    def by_output(self) -> pd.DataFrame:
        """Every held-out metric, for each model and output."""
        scores = {name: predicted.scores() for name, predicted in self.held_out.items()}
        return pd.concat(scores, names=["model"])

    def average(self, by: str = "weight") -> AveragedRegressor | AveragedClassifier:
        """Return the fitted models as one predictor.

        Parameters
        ----------
        by : {"weight", "probability"}, default='weight'
            The table's column that mixes them: for stacking, or for Bayesian model averaging.

        Returns
        -------
        AveragedRegressor or AveragedClassifier
            It is fitted already.

        References
        ----------
        Yao, Vehtari, Simpson and Gelman (2018). Using stacking to average Bayesian predictive
        distributions. *Bayesian Analysis* 13.

        Examples
        --------
        >>> result.average().predict([[0.0]]).round(1)
        array([1.1])
        """
        if by not in ("weight", "probability"):
            raise ValueError(f"by must be 'weight' or 'probability'; got {by!r}.")
        if by not in self.table:
            raise ValueError("Model probabilities need compare(..., marginal_likelihood=True).")
        shares = self.table[by][self.table[by] > _LEAST_WEIGHT]
        if shares.empty:
            raise ValueError(f"No model has a {by}, so there is nothing to average.")
        weights = {name: float(share) for name, share in (shares / shares.sum()).items()}
        models = {name: self.models[name] for name in weights}
        if graphs := [name for name, model in models.items() if not hasattr(model, "predict")]:
            raise ValueError(f"{graphs[0]!r} is a pm.Model, which cannot predict from X alone.")
        classes = self.held_out[self.best].classes
        if classes is None:
            return AveragedRegressor(models, weights)
        return AveragedClassifier(models, weights, classes)

    @documented()
    def plot(self, ax: Any = None) -> Any:
        """Draw each model's difference from the best, with its error bars.

        Returns
        -------
        Axes
            The plot.

        Examples
        --------
        >>> result.plot().get_xlabel()
        "held-out log score less the best's, nats a row (± 1 and 2 se)"
        """
        from bayeskern.plots.scores import plot_comparison

        return plot_comparison(self, ax=ax)

    def _sections(self) -> list[Section]:
        how = f"{len(self.splits)} folds" if self.splits else "PSIS-LOO"
        errors = self.table["error"].dropna()
        shown = self.table.drop(columns="error").dropna(axis=1, how="all")
        return [
            f"Held-out log score in nats a row, by {how}; higher is better.",
            shown.round(dict.fromkeys(["weight", "probability", *VARIED.values(), "seconds"], 3)),
            *(f"{name} failed. {message}" for name, message in errors.items()),
            *self.notes,
        ]
