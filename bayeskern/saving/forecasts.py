"""The records of a forecaster's posterior, dates and regressors."""

from datetime import timedelta
from typing import Any

import pandas as pd
from pandas.tseries.frequencies import to_offset

from bayeskern.forecasting.regressors import Regressors
from bayeskern.forecasting.series.kalman import StateSpace
from bayeskern.forecasting.series.kernel import Season, SeriesKernel
from bayeskern.forecasting.series.posterior import Member
from bayeskern.forecasting.series.timeline import Timeline
from bayeskern.saving.tree import Record


def write_forecaster(forecaster: Any) -> Record:
    members, timeline, regressors = (
        getattr(forecaster, name) for name in ("_members", "_timeline", "_regressors")
    )
    return {
        "members": members and [_written(member) for member in members],
        "timeline": timeline and _written_timeline(timeline),
        "regressors": regressors and regressors._asdict(),
    }


def _written(member: Member) -> Record:
    kernel = member.kernel
    return vars(member) | {
        "system": member.system._asdict(),
        "kernel": {
            "n_steps": kernel.n_steps,
            "seasons": [season._asdict() for season in kernel.seasons],
            "n_regressors": kernel.n_regressors,
            "trend": kernel.trend,
        },
    }


def read_forecaster(fitted: Record) -> Record:
    """Take those records out of ``fitted``, and return the forecaster's private attributes."""
    members, timeline, regressors = (
        fitted.pop(key, None) for key in ("members", "timeline", "regressors")
    )
    return {
        "_members": members and [_read(member) for member in members],
        "_timeline": timeline and _read_timeline(timeline),
        "_regressors": regressors and Regressors(**regressors),
    }


def _read(record: Record) -> Member:
    seasons = tuple(Season(**season) for season in record["kernel"]["seasons"])
    kernel = SeriesKernel(**record["kernel"] | {"seasons": seasons})
    built: Record = {"kernel": kernel, "system": StateSpace(**record["system"])}
    return Member(**record | built)


def _written_timeline(timeline: Timeline) -> Record:
    last, freq, first, period, name, is_local = timeline
    zone = last.tz  # one that has neither a name nor a fixed offset is refused by the writer
    if zone and zone.utcoffset(None) is not None:
        zone = f"UTC{last.isoformat()[-6:]}"
    zone = getattr(last.tz, "key", None) or getattr(last.tz, "zone", zone)  # the latter is pytz's
    options = {key: value for key, value in freq.kwds.items() if value != timedelta(0)}
    options.pop("calendar", None)  # it follows from the weekmask and the holidays
    for key in options.keys() & {"holidays", "start", "end"}:
        options[key] = [
            str(time) if key == "holidays" else f"{time:%H:%M}" for time in options[key]
        ]
    return {
        "last": (last.tz_convert(None) if zone else last).isoformat(),
        "first": first and first.isoformat(),
        "zone": zone,
        "unit": last.unit,
        "kind": type(freq).__name__,
        "step": freq.n,
        "options": options,
        "period": period,
        "name": name,
        "is_local": is_local,
    }


def _read_timeline(record: Record) -> Timeline:
    """``kind`` is the class of a pandas offset, or in a record with no ``options``, a unit."""
    last, kind, step = pd.Timestamp(record["last"]), record["kind"], record["step"]
    first = record.get("first") and pd.Timestamp(record["first"])
    if record["zone"]:
        last = last.tz_localize("UTC").tz_convert(record["zone"])
        first = first and first.tz_convert(record["zone"])
    if "options" in record:
        freq = vars(pd.offsets)[kind](step, **record["options"])
    elif kind == "weekdays":
        freq = pd.offsets.CDay(weekmask=step)
    elif kind == "months":
        freq = pd.DateOffset(months=step, day=last.day)
    else:
        freq = step * to_offset({"days": "D", "nanoseconds": "ns"}.get(kind, kind))
    rest = first, record["period"], record["name"], record.get("is_local", False)
    return Timeline(last.as_unit(record["unit"]), freq, *rest)
