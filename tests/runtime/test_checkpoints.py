import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from joblib import parallel_config

from bayeskern.runtime.jobs import Checkpoints, run_jobs

calls, fatal = [], set()


def third(item):
    if item in fatal:
        raise KeyboardInterrupt
    calls.append(item)
    return {"value": item / 3}


def run(folder, items, n_jobs=1, **settings):
    calls.clear()
    found = run_jobs(third, items, "Jobs", n_jobs, False, Checkpoints(folder, **settings))
    assert found == [{"value": item / 3} for item in items]
    return sorted(calls)


@given(st.sets(st.floats(allow_nan=False).filter(bool), min_size=1, max_size=6), st.data())
def test_an_interrupted_run_goes_on_where_it_stopped(tmp_path_factory, values, data):
    folder, items = tmp_path_factory.mktemp("jobs"), sorted(values)
    stop = data.draw(st.integers(0, len(items) - 1))
    fatal.add(items[stop])
    try:
        with pytest.raises(KeyboardInterrupt):
            run(folder, items)
    finally:
        fatal.clear()
    assert run(folder, items, n_jobs=2) == items[stop:]
    assert run(folder, items) == []


def test_other_settings_other_code_and_damaged_files_are_computed_again(tmp_path, monkeypatch):
    assert run(tmp_path, [1, 2]) == [1, 2]
    Checkpoints(tmp_path).path(third, 2).write_text('{"val')
    assert run(tmp_path, [1, 2]) == [2]
    assert run(tmp_path, [1, 2], settings="other") == [1, 2]
    monkeypatch.setattr("bayeskern.runtime.jobs._code", lambda: "a later release")
    assert run(tmp_path, [1, 2]) == [1, 2]


def test_what_cannot_be_kept_is_refused_before_any_work(tmp_path):
    with pytest.raises(ValueError, match="lambda"):
        run_jobs(lambda item: 1 / 0, [1], "Jobs", 1, False, Checkpoints(tmp_path))
    (tmp_path / "file").touch()
    with pytest.raises(FileExistsError):
        run(tmp_path / "file", [1])
    assert not calls


def test_a_backend_that_returns_results_only_at_the_end_serves_too(tmp_path, monkeypatch):
    with parallel_config(backend="threading") as config:
        monkeypatch.setattr(type(config["backend"]), "supports_return_generator", False)
        assert run_jobs(math.sqrt, [1, 4], "Jobs", 2, False, Checkpoints(tmp_path)) == [1, 2]
