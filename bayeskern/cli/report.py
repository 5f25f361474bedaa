"""The report: how good the model is, what it found, and then how it was made."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayeskern import plots
from bayeskern.cli import page
from bayeskern.cli.findings import NOTHING_PREDICTS, inputs_of, odd_rows_of, scale_of
from bayeskern.cli.searching import SearchStudy
from bayeskern.cli.study import Study, per_target
from bayeskern.cli.tables import likelihoods_of
from bayeskern.estimators.effects import spectrum_of
from bayeskern.plots.effects import draw_spectrum, ranked_panels
from bayeskern.tables.errors import counted, listed, quoted

_MOST_CHARTED_TARGETS, _MOST_EFFECTS = 12, 6
_QUOTED = re.compile(r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")
_MOST_LISTED_VECTORS, _MOST_LISTED_FEATURES = 300, 12
_ODD_ROWS = (
    "Rows whose target a model fitted without them finds most unlikely, as numbered in the file. "
    "Check them for slips. The chance is that of an outcome at least so unusual."
)


def write_report(study: Study, path: Path) -> None:
    data, targets = study.data, study.data.schema.target_names

    def by_target(chapter: Callable[[Study, int], list[str]]) -> list[str]:
        parts = []
        for place, target in enumerate(targets[:_MOST_CHARTED_TARGETS]):
            parts += [page.element("h3", f"Target: {target}")] * (len(targets) > 1)
            parts += chapter(study, place)
        return parts

    chapters = {
        "How good": _scores(study) + by_target(_predictions),
        "What matters": page.prose(*study.contrasts) + by_target(_inputs),
        "Rows that look wrong": page.prose(_ODD_ROWS) + by_target(_odd_rows),
        "Method": _method(study) + by_target(_model),
        "Comparison": _comparison(study),
        "Evidence check": _check(study),
        "Reading the file": [page.bullets(_notes(study))],
    }
    if isinstance(study, SearchStudy):
        chapters = {"Structure": study.chapter()} | chapters
        del chapters["Evidence check"]
    opening = [_headline(study, place) for place in range(len(targets))[:_MOST_CHARTED_TARGETS]]
    if len(targets) > _MOST_CHARTED_TARGETS:
        opening.append(f"Only the first {_MOST_CHARTED_TARGETS} targets have charts.")
    subject = ", ".join(targets) if len(targets) <= 4 else counted(len(targets), "target")
    page.write(path, page.document(f"{subject} from {data.name}", page.prose(*opening), chapters))


def _headline(study: Study, place: int) -> str:
    scored, inputs = study.scored[place], inputs_of(study.model, place).head(3)
    parts = [scored.verdict]
    if scored.beats_baseline and len(inputs):
        channels = inputs.index.isin(study.model._input_names[spectrum_of(study.model)[0]])
        named = [f"{quoted(name)} ({words})" for name, words in inputs["effect"][~channels].items()]
        if channels.any():
            named.insert(channels.argmax(), f"the spectrum, near {listed(inputs.index[channels])}")
        parts.append(f"It depends most on {', '.join(named)}.")
    if count := len(scored.odd_rows):
        parts.append(f"{counted(count, 'row')} should be checked.")
    return " ".join(parts)


def _scores(study: Study) -> list[str]:
    guide = (
        "The baseline always guesses the commonest class. Recall is the share of a class's rows "
        "that are found: of the rarer of two classes, or else the mean over the classes. A lower "
        "Brier score is better."
    )
    if study.data.schema.task == "regression":
        guide = (
            "The baseline always guesses the mean. RMSE, MAE and the interval's width are in the "
            "target's units. Coverage is the share of rows inside their 95% intervals."
        )
    if "censored" in study.data.facts:
        guide = "Concordance is the share of pairs of known order that are predicted in that order."
    together = "" if study.data.groups is None else ", nor any other row of its group"
    how = f"Each row was predicted by a model that had not seen it{together}. {guide}"
    table = study.beside_baseline.drop(
        columns=["log_score", "vectors", "r_hat", "ess"], errors="ignore"
    )
    return page.prose(how, table.droplevel("target") if len(study.scored) == 1 else table)


def _predictions(study: Study, place: int) -> list[str]:
    scored = study.scored[place]
    charts = [
        page.chart(
            "Predicted against observed",
            "Held-out rows. Right answers lie on the diagonal.",
            partial(plots.plot_predictions, scored.held_out),
        ),
        page.chart(
            "Calibration",
            "Below the diagonal, the model is too sure of itself."
            if scored.held_out.classes is None and scored.held_out.censored is None
            else "On the diagonal, stated probabilities come true as often as they should.",
            partial(plots.plot_calibration, scored.held_out),
        ),
    ]
    if scored.held_out.classes is None:
        return [page.grid(charts)]
    return [
        page.grid(charts[::-1]),
        page.folded("The confusion table, with each class's recall", page.prose(scored.confusion)),
    ]


def _inputs(study: Study, place: int) -> list[str]:
    model, table = study.model, inputs_of(study.model, place)
    if not len(table):
        return page.prose(NOTHING_PREDICTS.format(quoted(study.data.schema.target_names[place])))
    unit = scale_of(model, place)
    guide = (
        f"Importance is how much the prediction varies with an input, as an sd {unit}, with its "
        "95% interval. Inputs that move together can cancel, and then each looks large. These are "
        "associations in this table, and need not be causes."
    )
    names, charts = model._input_names, []
    for column in ranked_panels(model, place)[:_MOST_EFFECTS]:
        if column is None:
            first, last = names[spectrum_of(model)[0][[0, -1]]]
            caption = (
                f"The effect of each channel from {first} to {last}, with the others held. "
                "Channels move together, so read the pattern and not one channel."
            )
            draw: Any = partial(draw_spectrum, model=model, output=place, prob=0.95)
            charts.append(page.chart("The spectrum", caption, draw))
        elif names[column] in table.index:
            draw = partial(plots.plot_effects, model, features=[names[column]], output=place)
            caption = "Other inputs keep their values; with a 95% interval."
            charts.append(page.chart(f"Effect of {names[column]}", caption, draw, (5.0, 3.2)))
    return [
        *page.prose(guide, table[["effect", "importance", "lower", "upper"]]),
        page.grid(charts),
    ]


def _odd_rows(study: Study, place: int) -> list[str]:
    table = odd_rows_of(study.scored[place], study.data, study.args.with_data)
    return page.prose(table if len(table) else "None.")


def _method(study: Study) -> list[str]:
    data, model = study.data, study.model
    return page.prose(
        f"{data.schema.task.capitalize()} on {counted(len(data.X), 'row')} and "
        f"{counted(len(data.schema.features), 'input')}: {listed(data.schema.feature_names)}. The "
        f"model is {study.name}, and the seed {study.args.seed}.",
        *model.describe().split("\n\n"),
        *likelihoods_of(model, data.schema.target_names, data.rows)[1],
    )


def _notes(study: Study) -> list[str]:
    """The notes quote cells, which are data. Names of columns are not."""
    if study.args.with_data:
        return study.data.notes
    names = {quoted(name) for name in [*study.data.table.names, ",", "."]}
    return [
        _QUOTED.sub(lambda found: found[0] if found[0] in names else "…", note)
        for note in study.data.notes
    ]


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
        draw = partial(plots.plot_comparison, comparison)
        parts.append(page.chart("Ranking", caption, draw, size))
        parts.append(page.folded("Every model on every target", page.prose(study.by_target)))
    if "sampled" in vars(study) and study.sampled is not None:
        heading = f"{study.name} by type-II ML, beside its full posterior."
        parts += page.prose(heading, study.sampled)
    return parts


def _model(study: Study, place: int) -> list[str]:
    model = study.model
    caption = "How much the prediction moves with each input."
    draw = partial(plots.plot_relevance, model, output=place, most=15)
    return [page.grid([page.chart("Feature relevance", caption, draw)]), *_vectors(study, place)]


def _vectors(study: Study, place: int) -> list[str]:
    """The training rows that the model keeps, or for a linear model its coefficients."""
    model, data = study.model, study.data
    if not hasattr(model, "kernel"):
        summary = model.summary()
        if "output" in summary.index.names:
            summary = summary.loc[data.schema.target_names[place]]
        summary = summary.nlargest(_MOST_LISTED_VECTORS, "relevance").loc[:, "coef":"relevance"]
        return [page.element("h4", "Coefficients"), *page.prose(summary)]
    rows, weights = (per_target(v, place + 1)[place] for v in (model.relevance_, model.dual_coef_))
    heading = page.element("h4", "Relevance vectors")
    if not len(rows):
        return [heading, *page.prose("None: no row improved on a constant prediction.")]
    kept = f"The prediction is built on {len(rows):,} of the {len(data.X):,} rows."
    if not study.args.with_data:
        return [heading, *page.prose(f"{kept} --with-data lists them.")]
    weights = np.atleast_2d(weights)
    weights = weights[np.abs(weights).argmax(axis=0), np.arange(len(rows))]
    order = np.argsort(-np.abs(weights), kind="stable")[:_MOST_LISTED_VECTORS]
    numbers, schema = data.rows[rows[order]], data.schema
    features = [field.name for field in schema.features[:_MOST_LISTED_FEATURES]]
    at = data.table.places(numbers)
    cells: dict[str, Any] = {
        name: data.table.text(name)[at]
        for name in (*schema.identifiers, schema.target_names[place], *features)
    }
    weight = "weight in the model"
    table = pd.DataFrame({weight: weights[order]} | cells, pd.Index(numbers, name="row"))
    listing = f"Show {counted(len(table), 'row')}, largest weight first, as numbered in the file"
    return [heading, *page.prose(kept), page.folded(listing, page.prose(table))]


def _check(study: Study) -> list[str]:
    if study.args.no_check or study.args.search:
        return page.prose("Left out by --no-check.")
    try:
        check = study.check
    except (MemoryError, ValueError) as error:  # the rest of the report still holds
        return page.prose(f"The check could not be run. {error}")
    verdict, *details = check._sections()
    parts = page.prose("Does the fast type-II fit agree with the full, sampled posterior?", verdict)
    for place, target in enumerate(pd.DataFrame(study.common.y).columns[:_MOST_CHARTED_TARGETS]):
        draw = partial(plots.plot_evidence_check, check, output=place)
        parts.append(page.chart(target, "The engines side by side.", draw, (10.2, 6.6), (2, 2)))
    return parts + page.prose(*details)
