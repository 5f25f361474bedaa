"""The records of a forecaster's posterior, dates and regressors."""

from typing import Any

from bayeskern.estimators.forecasting.regressors import Regressors
from bayeskern.saving.tree import Record
from bayeskern.series.kernel import Season, SeriesKernel
from bayeskern.series.posterior import Member
from bayeskern.series.timeline import Timeline
from bayeskern.solvers.kalman import System


def write_forecaster(forecaster: Any) -> Record:
    members, timeline, regressors = (
        getattr(forecaster, name) for name in ("_members", "_timeline", "_regressors")
    )
    return {
        "members": members and [_written(member) for member in members],
        "timeline": timeline and timeline._asdict(),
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
        "_timeline": timeline and Timeline(**timeline),
        "_regressors": regressors and Regressors(**regressors),
    }


def _read(record: Record) -> Member:
    seasons = tuple(Season(**own) for own in record["kernel"]["seasons"])
    kernel = SeriesKernel(**record["kernel"] | {"seasons": seasons})
    built: Record = {"kernel": kernel, "system": System(**record["system"])}
    return Member(**record | built)
