"""``bayeskern predict``: one row of predictions for each row of a table."""

from argparse import Namespace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from bayeskern.cli.console import deliver, tell
from bayeskern.cli.tables import column_names, for_predictions, read
from bayeskern.estimators.base import SparseEstimator
from bayeskern.io import Encoded, Field, Schema, Table, TableError, load_with_schema
from bayeskern.tables.errors import at_rows, counted, listed, quoted
from bayeskern.tables.times import EPOCH

_LEAST_UNFAMILIARITY = 0.25
_SDS_OUT_OF_RANGE = 2.0


def predict(args: Namespace) -> None:
    model, schema = load_with_schema(args.model)
    if not isinstance(model, SparseEstimator):
        raise ValueError(
            f"{args.model} holds a {type(model).__name__}. This command takes RVR, RVC, "
            "GPR, GPC, ARDRegressor and ARDClassifier; use bk.load in Python for the others."
        )
    if args.threshold is not None and len(getattr(model, "classes_", ())) != 2:
        raise ValueError("--threshold needs a model of two classes.")
    if args.positive and args.threshold is None:
        raise ValueError("--positive names the class for --threshold, so give that too.")
    model._schema = None  # the table is read here
    schema, table = schema or _schema_from_names(model), read(args)
    copied = [found[0] for name in schema.identifiers if len(found := table.lookup(name)) == 1]
    copied += map(table.find, column_names(table, args.keep))
    data = schema.encode(table)
    for note in data.notes:
        tell(note)
    if not data.ok.any():
        raise TableError(f"{table.source} has no row that can be predicted.")
    if args.surprise and data.y is None:
        raise TableError(
            f"--surprise needs the observed {listed(schema.target_names)} in the file."
        )
    X = _as_fitted(model, data.X[data.ok])
    results = _predictions(model, X, data, args, for_predictions(schema, table, data.rows[data.ok]))
    results["problem"] = _unknown_cells(model, X, data)
    if (is_unknown := results["problem"] != "").any():
        rows = data.rows[data.ok][is_unknown]
        data.notes.append(
            f"Predicted {counted(len(rows), 'row')} with missing or unknown cells, less surely: "
            f"{at_rows(rows)}. In row {rows[0]}, {results['problem'][is_unknown].iloc[0]}."
        )
        tell(data.notes[-1])
    if (strange := results["unfamiliar"]).any():
        where = at_rows(data.rows[data.ok][strange])
        tell(f"Flagged {counted(strange.sum(), 'row')} as unlike the training rows: {where}.")
    frame = _beside_the_input(results, table, data, list(dict.fromkeys(copied)))
    deliver(args, frame, {"predictions": frame, "notes": data.notes})


def _schema_from_names(model: Any) -> Schema:
    """Describe a model that was fitted in Python to a DataFrame."""
    if not hasattr(model, "feature_names_in_"):
        raise ValueError(
            "This model was saved without column names, so a table cannot be matched to it. Fit "
            "it to a DataFrame, or with `bayeskern fit`."
        )
    kinds = getattr(model, "time_kinds_", ["number"] * model.n_features_in_)
    labels = model.encoder_.labels
    features = tuple(
        Field(name, "category", tuple(labels[j]))
        if j in labels
        else Field(name, "number" if kinds[j] == "number" else "time")
        for j, name in enumerate(model.feature_names_in_)
    )
    if is_classifier(model):
        target = Field("y", "category", tuple(map(str, model.classes_)))
        return Schema(features, (target,), (), True)
    names = model.output_names_
    if names.dtype.kind != "U":
        names = ["y"] if len(names) == 1 else [f"y{number}" for number in names]
    return Schema(features, tuple(Field(str(name), "number") for name in names), (), True)


def _as_fitted(model: Any, X: Any) -> Any:
    """Give the rows the names and the kinds of time that the model was fitted to."""
    if not isinstance(X, pd.DataFrame):  # the schema has encoded them
        return pd.DataFrame(X, columns=getattr(model, "feature_names_in_", None))
    for j, kind in enumerate(getattr(model, "time_kinds_", ())):
        if kind == "duration":
            X.isetitem(j, X.iloc[:, j] - EPOCH.tz_localize(None))
    return X


def _unknown_cells(model: Any, X: pd.DataFrame, data: Encoded) -> list[str]:
    """Say of each row which of its cells the model had to do without."""
    found: list[list[str]] = [[] for _ in range(len(X))]
    is_unknown = model.unknown_cells(X)
    for j in np.flatnonzero(is_unknown.any(axis=0)):
        where = f"column {quoted(data.schema.feature_names[j])}"
        for i, cell in zip(
            np.flatnonzero(is_unknown[:, j]), X.iloc[is_unknown[:, j], j], strict=True
        ):
            what = "no value" if pd.isna(cell) else f"{quoted(cell)}, which the model does not know"
            found[i].append(f"{where} has {what}")
    return ["; ".join(parts) for parts in found]


def _chosen_classes(probabilities: np.ndarray, classes: np.ndarray, args: Namespace) -> np.ndarray:
    if args.threshold is None:
        return classes[probabilities.argmax(axis=1)]
    if (positive := args.positive or classes[1]) not in classes:
        raise ValueError(
            f"--positive {quoted(positive)} is not among the classes {listed(classes)}."
        )
    k = classes.tolist().index(positive)
    tell(f"Gave {quoted(positive)} wherever its probability is at least {args.threshold:g}.")
    return np.where(probabilities[:, k] >= args.threshold, classes[k], classes[1 - k])


def _predictions(
    model: Any, X: Any, data: Encoded, args: Namespace, conditions: dict[str, Any]
) -> pd.DataFrame:
    """Return the results of the usable rows, indexed by their place among all rows."""
    targets = data.schema.target_names
    distribution = model.predict_distribution(X, **conditions)
    surprise = _surprise(distribution, data) if args.surprise else None
    columns: dict[str, Any] = {}
    if is_classifier(model):
        probabilities = distribution.mean
        columns[f"{targets[0]}_class"] = _chosen_classes(
            probabilities, model.classes_.astype(str), args
        )
        for label, values in zip(model.classes_, probabilities.T, strict=True):
            columns[f"{targets[0]}_prob_{label}"] = values
        if surprise is not None:
            columns[f"{targets[0]}_surprise"] = surprise
    else:
        values = [distribution.mean, distribution.std, *distribution.interval(args.prob), surprise]
        for place, target in enumerate(targets):
            for suffix, value in zip(
                ("mean", "sd", "lower", "upper", "surprise"), values, strict=True
            ):
                if value is not None:
                    columns[f"{target}_{suffix}"] = value.reshape(len(X), -1)[:, place]
    columns["unfamiliar"] = _is_unfamiliar(model, X)
    return pd.DataFrame(columns, index=np.flatnonzero(data.ok))


def _is_unfamiliar(model: Any, X: Any) -> np.ndarray:
    """A value well out of its column's range deserves a look before the model's score rises."""
    encoder, rows = model.encoder_, model._check_X(X)
    known, numbers = encoder.imputer, [j for j in range(X.shape[1]) if j not in encoder.categories]
    lows, highs, rows = known.lows[numbers], known.highs[numbers], rows[:, numbers]
    reach = _SDS_OUT_OF_RANGE * known.sds[numbers] * (highs > lows)
    is_outside = np.any(np.maximum(lows - rows, rows - highs) > reach, axis=1)
    return is_outside | (model.unfamiliarity(X) >= _LEAST_UNFAMILIARITY)


def _surprise(distribution: Any, data: Encoded) -> np.ndarray:
    """NaN where the observation is missing, or is no label that the model knows."""
    assert data.y is not None
    y = data.y[data.ok]
    if data.schema.task == "classification":
        classes = distribution.classes
        labels = classes[np.argmax(y[:, None] == classes.astype(str), axis=1)]
        return np.where(y == "", np.nan, 0.0 - distribution.log_tail(labels))
    tails = distribution.log_tail(np.nan_to_num(y).reshape(distribution.mean.shape))
    return np.where(np.isnan(y), np.nan, 0.0 - tails.reshape(y.shape))


def _beside_the_input(
    results: pd.DataFrame, table: Table, data: Encoded, copied: list[str]
) -> pd.DataFrame:
    frame = results.astype({"unfamiliar": "boolean"}).reindex(range(len(table)))
    frame.insert(0, "row", data.rows)
    frame["problem"] = np.where(data.ok, frame.pop("problem"), data.problems)
    for place, name in enumerate(copied, 1):
        heading = name
        while heading in frame:
            heading += "_input"
        frame.insert(place, heading, table.text(name))
    return frame
