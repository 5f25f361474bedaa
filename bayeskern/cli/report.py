"""The report: what was fitted, how well it predicts, and whether to trust it."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayeskern import __version__, plots
from bayeskern.cli import page
from bayeskern.cli.study import Study, per_target
from bayeskern.tables.errors import counted
from bayeskern.tables.output import replacing

_MOST_CHARTED_TARGETS = 12
_MOST_LISTED_VECTORS, _MOST_LISTED_FEATURES = 300, 12


def write_report(study: Study, path: Path) -> None:
    data, targets = study.data, study.data.schema.target_names
    chapters = {"Held-out scores": _scores(study), "Comparison": _comparison(study)}
    for place, target in enumerate(targets[:_MOST_CHARTED_TARGETS]):
        chapters[f"Target: {target}"] = _target(study, place)
    chapters["Evidence check"] = _check(study)
    chapters["Reading the file"] = [page.bullets(data.notes)]
    summary = (
        f"{data.schema.task.capitalize()} on {counted(len(data.X), 'row')} and "
        f"{counted(len(data.schema.features), 'input column')}. The model is {study.name} "
        f"({type(study.model).__name__}, prior {study.model.prior}, engine "
        f"{study.model.inference}), fitted by bayeskern {__version__} with seed {study.args.seed}."
    )
    if len(targets) > _MOST_CHARTED_TARGETS:
        summary += f" Only the first {_MOST_CHARTED_TARGETS} targets have charts."
    if "check" in vars(study):
        summary += f" The evidence check's verdict is: {study.check.verdict}."
    subject = ", ".join(targets) if len(targets) <= 4 else counted(len(targets), "target")
    with replacing(path) as draft:
        text = page.document(f"{subject} from {data.name}", page.prose(summary), chapters)
        draft.write_text(text, encoding="utf-8", errors="replace")


def _scores(study: Study) -> list[str]:
    guide = "Accuracy is the share of right classes; a lower Brier score is better."
    if study.data.schema.task == "regression":
        guide = (
            "RMSE, MAE and the interval's width are in the target's units. Coverage is the share "
            "of rows inside their 95% intervals, and should be near 95%."
        )
    how = f"Each row was predicted by a model that had not seen it. {guide}"
    return page.prose(how, study.scores)


def _comparison(study: Study) -> list[str]:
    comparison = study.comparison
    parts = page.prose(*study.ranking)
    if comparison.best != study.name and comparison.best in study.others:
        aside = f"{comparison.best} ranks first, but is here for reference only."
        if hasattr(study.others[comparison.best], "kernel"):
            aside += " Choose it with --kernel."
        parts += page.prose(aside)
    if study.is_contest:
        caption = "A bar that reaches zero marks a model that may be as good as the best."
        size = (7.5, 1.2 + 0.36 * len(comparison.table))
        parts.append(
            page.chart("Ranking", caption, partial(plots.plot_comparison, comparison), size)
        )
        parts.append(page.folded("Every model on every target", page.prose(study.by_target)))
    if "sampled" in vars(study) and study.sampled is not None:
        parts += page.prose(
            f"{study.name} by type-II ML, beside its full posterior.", study.sampled
        )
    return parts


def _target(study: Study, place: int) -> list[str]:
    model, held_out = study.model, study.held_out
    if held_out.classes is None:
        held_out = held_out.output(place)
    charts = [
        page.chart(
            "Predicted against observed",
            "Held-out rows. Right answers lie on the diagonal.",
            partial(plots.plot_predictions, held_out),
        ),
        page.chart(
            "Calibration",
            "Below the diagonal, the model is too sure of itself.",
            partial(plots.plot_calibration, held_out),
        ),
        page.chart(
            "Feature relevance",
            "How much the prediction moves with each input.",
            partial(plots.plot_relevance, model, output=place, most=15),
        ),
    ]
    search, remarks = per_target(model.search_, place + 1)[place], []
    if search is not None and search["width_factor"].nunique() > 1:
        caption = "The kernel's width was chosen by this score."
        draw = partial(plots.plot_width_curve, model, output=place)
        charts.append(page.chart("Width curve", caption, draw))
    else:
        remarks = page.prose("There is no width curve, because this model had no width to choose.")
    return [page.grid(charts), *remarks, *_vectors(study, place)]


def _vectors(study: Study, place: int) -> list[str]:
    """The training rows that the model keeps, or for a linear model its coefficients."""
    model, data = study.model, study.data
    if not hasattr(model, "kernel"):
        summary = model.summary()
        if "output" in summary.index.names:
            summary = summary.loc[data.schema.target_names[place]]
        summary = summary.nlargest(_MOST_LISTED_VECTORS, "relevance")
        return [page.element("h3", "Coefficients"), *page.prose(summary)]
    rows, weights = (per_target(v, place + 1)[place] for v in (model.relevance_, model.dual_coef_))
    heading = page.element("h3", "Relevance vectors")
    if not len(rows):
        return [heading, *page.prose("None: no row improved on a constant prediction.")]
    weights = np.atleast_2d(weights)
    weights = weights[np.abs(weights).argmax(axis=0), np.arange(len(rows))]
    order = np.argsort(-np.abs(weights), kind="stable")[:_MOST_LISTED_VECTORS]
    numbers, schema = data.rows[rows[order]], data.schema
    features = [field.name for field in schema.features[:_MOST_LISTED_FEATURES]]
    at = np.searchsorted(data.table.rows, numbers)
    cells: dict[str, Any] = {
        name: data.table.text(name)[at]
        for name in (*schema.identifiers, schema.target_names[place], *features)
    }
    weight = "weight in the model"
    table = pd.DataFrame({weight: weights[order]} | cells, pd.Index(numbers, name="row"))
    kept = f"The prediction is built on {len(rows):,} of the {len(data.X):,} rows."
    listing = f"Show {counted(len(table), 'row')}, largest weight first, as numbered in the file"
    return [heading, *page.prose(kept), page.folded(listing, page.prose(table))]


def _check(study: Study) -> list[str]:
    if study.args.no_check:
        return page.prose("Left out by --no-check.")
    try:
        check = study.check
    except (MemoryError, ValueError) as error:  # the rest of the report still holds
        return page.prose(f"The check could not be run. {error}")
    verdict, *details = check._sections()
    parts = page.prose("Does the fast type-II fit agree with the full, sampled posterior?", verdict)
    for place, target in enumerate(study.data.schema.target_names[:_MOST_CHARTED_TARGETS]):
        draw = partial(plots.plot_evidence_check, check, output=place)
        parts.append(page.chart(target, "The engines side by side.", draw, (10.2, 6.6), (2, 2)))
    return parts + page.prose(*details)
