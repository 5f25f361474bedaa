"""Every file of the gallery runs under the engines that its README promises."""

import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pytensor
import pytest

import bayeskern as bk

FOLDER = Path(__file__).parents[2] / "models"
ROWS = [line.split("|")[1:-1] for line in (FOLDER / "README.md").read_text().splitlines()]
TABLE = {
    row[0].strip(" `"): [cell.strip() for cell in row[-2:]]
    for row in ROWS
    if row and ".py" in row[0]
}
BRIEF = {
    "draws": 4,
    "tune": 4,
    "chains": 1,
    "cores": 1,
    "nuts": {"max_treedepth": 3, "early_max_treedepth": 3},
}


@pytest.fixture(autouse=True)
def _interpret():
    """Compiling these graphs for two engines would take minutes."""
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


def test_the_table_lists_every_file():
    assert sorted(TABLE) == sorted(path.name for path in FOLDER.glob("*.py"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayeskern.SamplingWarning")
@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning:arviz_stats")  # of four draws
@pytest.mark.parametrize("name", TABLE)
def test_each_script_runs_and_each_engine_does_as_listed(name, capsys, monkeypatch):
    sample = partial(bk.sample, **BRIEF)
    monkeypatch.setattr(bk, "sample", sample, raising=False)
    script = runpy.run_path(str(FOLDER / name), run_name="__main__")
    printed = capsys.readouterr().out
    assert printed
    assert " nan " not in printed.split("mean")[0]
    evidence, sampler = TABLE[name]
    model = script["build"](*script["load"]())
    draws = script.get("draws") or sample(model)
    assert draws.attrs["sampler"].startswith(sampler.lower())
    assert np.isfinite(draws["log_likelihood"]["y"]).all()
    if evidence == "refused":
        with pytest.raises(bk.UnsupportedGraphError, match="'w'"):
            bk.maximize_evidence(model)
    else:
        assert (script.get("fit") or bk.maximize_evidence(model)).attrs["converged"]


@pytest.mark.parametrize(
    ("name", "variable", "holds"),
    [
        # Explosions fell by about two thirds near 1890.
        ("poisson_rvm.py", "rate", lambda rate: 2.3 < rate[:35].mean() / rate[50:].mean() < 4.5),
        # Air travel peaks in July and August.
        ("trend_and_season.py", "season", lambda season: season[:12].argmax() in (6, 7)),
        # The helmet is still until the impact.
        ("varying_noise.py", "sigma", lambda sigma: sigma[:10].max() < sigma[80] / 8),
    ],
)
def test_fits_show_what_the_data_are_known_for(name, variable, holds):
    script = runpy.run_path(str(FOLDER / name))
    fit = bk.maximize_evidence(script["build"](*script["load"]()), draws=2)
    assert holds(fit["optimum"][variable].values)
