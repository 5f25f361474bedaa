"""What a study found, in words and tables: its scores, the inputs that matter and odd rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.metrics import r2_score, recall_score, roc_auc_score

from bayeskern.cli.tables import Dataset
from bayeskern.estimators.effects import effect, spectrum_of
from bayeskern.likelihoods.categorical import Classes
from bayeskern.support.display import format_number
from bayeskern.tables.errors import quoted
from bayeskern.validation import Predictions

NOTHING_PREDICTS = (
    "No input helps to predict single rows of {}. An input may still have an effect on average: "
    "--contrast COLUMN estimates it."
)
_MOST_INPUTS, _MOST_LEVELS = 10, 30
_ONE_WAY = 0.7  # the least size of `direction` that reads as a plain rise or fall
_NEGLIGIBLE = 0.02  # of the greatest importance
_FALSE_ALARMS = 0.25  # rows that a sound model would list as wrong, by chance
_MOST_ODD_ROWS = 10


@dataclass(frozen=True)
class ScoredTarget:
    """``rows`` gives the place of each prediction among the table's usable rows."""

    target: str
    held_out: Predictions
    rows: np.ndarray
    folds: list[np.ndarray]  # the places of each fold's predictions in ``held_out``

    @cached_property
    def baseline(self) -> Predictions:
        """The other folds' mean and sd, or their classes' shares."""
        y, classes = self.held_out.observed, self.held_out.classes
        values = y if classes is None else y[:, None] == classes
        means, sds = np.zeros(values.shape), np.zeros(values.shape)
        for fold in self.folds:
            others = np.delete(values, fold, axis=0)
            means[fold], sds[fold] = others.mean(axis=0), others.std(axis=0)
        if classes is None:
            outputs = self.held_out.outputs
            return Predictions(y, means, outputs, sds, censored=self.held_out.censored)
        best = classes[means.argmax(axis=1)]
        return Predictions(y, best, self.held_out.outputs, probabilities=means, classes=classes)

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for the model, and one for the baseline."""
        rows = {"model": self._metrics(self.held_out), "baseline": self._metrics(self.baseline)}
        table = pd.DataFrame(rows).T
        # The folds' baselines differ, but they rank no row above another.
        table.loc["baseline", table.columns.intersection(["auc", "concordance"])] = 0.5
        return table

    @property
    def rare_class(self) -> Any:
        """Of two classes, the one whose recall is given."""
        return pd.Series(self.held_out.observed).value_counts().sort_index().idxmin()

    def _metrics(self, predictions: Predictions) -> dict[str, float]:
        scores, y = predictions.scores().iloc[0].to_dict(), predictions.observed
        if predictions.censored is not None:
            return scores
        if predictions.classes is None:
            return {"rmse": scores["rmse"], "r2": r2_score(y, predictions.predicted)} | scores
        assert predictions.probabilities is not None
        labels = [self.rare_class] if len(predictions.classes) == 2 else predictions.classes
        return {
            "accuracy": scores["accuracy"],
            "auc": roc_auc_score(y[:, None] == predictions.classes, predictions.probabilities),
            "recall": recall_score(y, predictions.predicted, labels=labels, average="macro"),
        } | scores

    @property
    def confusion(self) -> pd.DataFrame:
        """The rows of each observed class, by the class predicted, and the share that is right."""
        predictions = self.held_out
        counts = pd.crosstab(predictions.observed, predictions.predicted)
        counts = counts.reindex(
            index=predictions.classes, columns=predictions.classes, fill_value=0
        )
        table = counts.add_prefix("as ").rename_axis(index="observed", columns=None)
        return table.assign(recall=np.diagonal(counts) / counts.sum(axis=1))

    @property
    def verdict(self) -> str:
        """How good the model is, and against what, in words."""
        ours, naive, name = self.table.loc["model"], self.table.loc["baseline"], quoted(self.target)
        if self.held_out.censored is not None:
            return (
                f"{name} is censored in {np.mean(self.held_out.censored != 0):.0%} of rows. Of the "
                f"pairs whose order is known, {ours['concordance']:.0%} are predicted in that "
                "order (concordance), where 50% is chance."
            )
        if self.held_out.classes is None:
            errors = [format_number(scores["rmse"]) for scores in (ours, naive)]
            text = (
                f"{name} is predicted with a typical error (RMSE) of {errors[0]}, against "
                f"{errors[1]} for always guessing the mean; R² is {ours['r2']:.2f}. The 95% "
                f"intervals hold {ours['coverage']:.0%} of rows."
            )
        else:
            recall = f"on average it finds {ours['recall']:.0%} of a class's rows"
            if len(self.held_out.classes) == 2:
                recall = f"it finds {ours['recall']:.0%} of the {quoted(self.rare_class)} rows"
            text = (
                f"{name} has a Brier score of {ours['brier']:.3f}, against {naive['brier']:.3f} "
                f"for the classes' shares alone. {self._calibration} It is predicted rightly in "
                f"{ours['accuracy']:.1%} of rows, against "
                f"{naive['accuracy']:.1%} for always guessing the commonest class; {recall}. "
                f"AUC is {ours['auc']:.2f}, where 0.5 is chance."
            )
        return text if self.beats_baseline else f"{text} That is no clear gain on guessing."

    @property
    def _calibration(self) -> str:
        """How often the rarer class, or else the predicted one, comes where it is likeliest."""
        seen: Any = self.held_out
        claimed = self.rare_class if len(seen.classes) == 2 else seen.predicted[:, None]
        is_claimed = np.broadcast_to(seen.classes == claimed, seen.probabilities.shape)
        stated = seen.probabilities[is_claimed]
        is_so = is_claimed[seen.observed[:, None] == seen.classes]
        low, high = np.array_split(np.argsort(stated), 2)
        subject = quoted(claimed) if len(seen.classes) == 2 else "the predicted class"
        return (
            f"In the two halves of the rows, {subject} is given {stated[low].mean():.0%} and "
            f"{stated[high].mean():.0%}, and comes in {is_so[low].mean():.0%} and "
            f"{is_so[high].mean():.0%}."
        )

    @property
    def beats_baseline(self) -> bool:
        """Whether its squared error, or its Brier score, is lower by two standard errors."""

        if self.held_out.censored is not None:
            n_known = np.sum(self.held_out.censored == 0)  # C's variance by chance is 1/(12 n)
            return bool(self.table.loc["model", "concordance"] > 0.5 + (3 * n_known) ** -0.5)

        def losses(predictions: Predictions) -> np.ndarray:
            if predictions.probabilities is None:
                return (predictions.observed - predictions.predicted)[:, 0] ** 2
            indicators = predictions.observed[:, None] == predictions.classes
            return np.sum((predictions.probabilities - indicators) ** 2, axis=1)

        gains = losses(self.baseline) - losses(self.held_out)
        return bool(gains.mean() > 2 * gains.std() / np.sqrt(len(gains)))

    @property
    def odd_rows(self) -> pd.DataFrame:
        """The rows that are less likely than any should be among so many, by their places."""
        predictions = self.held_out
        if predictions.probabilities is None:
            chances = 1 - predictions.covering_prob()[:, 0]
        else:
            assert predictions.classes is not None
            distribution = Classes(predictions.probabilities, predictions.classes)
            chances = np.exp(distribution.log_tail(predictions.observed))
        cells = {"chance": chances, "observed": predictions.observed}
        cells["predicted"] = predictions.predicted
        table = pd.DataFrame({name: np.ravel(values) for name, values in cells.items()}, self.rows)
        # A class's probability is never stated as much less than one in the number of rows.
        limit = (_FALSE_ALARMS if predictions.classes is None else 20 * _FALSE_ALARMS) / len(table)
        return table[chances < min(limit, 0.02)].nsmallest(_MOST_ODD_ROWS, "chance")


def inputs_of(model: Any, place: int) -> pd.DataFrame:
    """Return the inputs that matter most to one target, with what each does to it."""
    table = model._ranked(model._importance_columns(0.95, by_class=False))
    table = table if table.index.nlevels == 1 else table.loc[model.output_names_[place]]
    table = table[table["importance"] > _NEGLIGIBLE * table["importance"].max()].head(_MOST_INPUTS)
    names, channels = list(model._input_names), spectrum_of(model)[0]
    words = [
        _in_words(model, names.index(name), place, direction, names.index(name) in channels)
        for name, direction in table["direction"].items()
    ]
    table = table.drop(columns="direction").rename(columns=lambda c: c.removeprefix("importance_"))
    effects = np.where(table["lower"] > 0, words, "may have none")
    return table.assign(effect=effects).rename_axis("input")


def _in_words(model: Any, column: int, place: int, direction: float, is_channel: bool) -> str:
    subject = f"the chance of {quoted(model.classes_[-1])}" if is_classifier(model) else "it"
    if abs(direction) >= _ONE_WAY and column not in model.encoder_.categories:
        return f"more {'raises' if direction > 0 else 'lowers'} {subject}"
    if is_channel or not (np.isnan(direction) or column in model.encoder_.categories):
        return "not one way"
    values, means = effect(model, column, place)[:2]
    if values.dtype.kind != "U":
        return f"more favours {quoted(model.classes_[np.argmax(means[:, -1] - means[:, 0])])}"
    if len(means) > 2:
        k, level = np.unravel_index(np.argmax(means - means.mean(axis=1)[:, None]), means.shape)
        return f"{quoted(values[level])} favours {quoted(model.classes_[k])}"
    highest, lowest = (quoted(values[choose(means[-1])]) for choose in (np.argmax, np.argmin))
    return f"{highest} raises {subject}; {lowest} lowers it"


def scale_of(model: Any, place: int) -> str:
    """Name the scale of one target's latent function, and so of its importances."""
    likelihood = model.fits_[min(place, len(model.fits_) - 1)].model.likelihood
    if likelihood.is_additive:
        return "in the target's units"
    return "in the target's natural logarithm" if likelihood.has_log_link else "in log odds"


def contrasts_of(model: Any, X: pd.DataFrame, name: str) -> pd.DataFrame:
    """Return each level against the first, or a column's upper quartile against its lower."""
    column, tables = X[name].dropna(), {}
    if isinstance(column.dtype, pd.CategoricalDtype):
        baseline, *values = model.encoder_.labels[X.columns.get_loc(name)][:_MOST_LEVELS]
    else:
        ends = column.quantile([0.25, 0.75], interpolation="nearest")
        baseline, *values = ends if ends.nunique() == 2 else (column.min(), column.max())
    for value in values:
        tables[f"{name}: {value} less {baseline}"] = model.contrast(X, name, baseline, value)
    return pd.concat(tables, names=["contrast"])


def odd_rows_of(scored: ScoredTarget, data: Dataset, with_data: bool) -> pd.DataFrame:
    """Return the odd rows by their numbers in the file; with the data, also what they hold."""
    odd = scored.odd_rows
    numbers = data.rows[odd.index]
    table = pd.DataFrame(index=pd.Index(numbers, name="row"))
    if scored.held_out.classes is None:
        table["looks"] = np.where(odd["observed"] > odd["predicted"], "too high", "too low")
    table["chance"] = [
        "under 1 in a million" if chance < 1e-6 else f"1 in {float(f'{1 / chance:.2g}'):,.0f}"
        for chance in odd["chance"]
    ]
    if with_data:
        at = data.table.places(numbers)
        table[["observed", "predicted"]] = odd[["observed", "predicted"]].set_axis(table.index)
        for name in data.schema.identifiers:
            table[name if name not in table else f"{name} (input)"] = data.table.text(name)[at]
    return table
