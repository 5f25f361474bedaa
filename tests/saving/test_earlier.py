"""Files of formats 1 and 2, against what the release that wrote them said."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest

import bayeskern as bk

earlier = runpy.run_path(str(Path(__file__).with_name("earlier_models.py")))
zoo = runpy.run_path(str(Path(__file__).with_name("saved_models.py")))
FOLDER, observed = earlier["FOLDER"], earlier["observed"]
EXPECTED = json.loads((FOLDER / "earlier" / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_it_says_what_it_said_near_and_far_and_after_saving_again(name, tmp_path):
    model = bk.load(FOLDER / name)
    found = observed(model)
    for key in EXPECTED[name].keys() - {"search_"}:  # which no model has now
        np.testing.assert_allclose(found[key], EXPECTED[name][key], 1e-6, 1e-8, err_msg=key)
    bk.save(model, tmp_path / "again.nc", data=True)
    np.testing.assert_equal(observed(bk.load(tmp_path / "again.nc")), found)


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("name", ["rvr", "rvr_shared", "rvr_student", "rvr_poisson", "rvc"])
def test_it_learns_on_with_its_rows_its_kernel_and_its_correction(version, name):
    model, (_, X, y) = bk.load(FOLDER / version / f"{name}.nc"), zoo["QUICK"][name]
    kernel, before = repr(model.kernel_), model.predict_distribution(X)
    after = model.partial_fit(X[:2] + 0.01, y[:2]).predict_distribution(X)
    assert repr(model.kernel_) == kernel
    assert model.idata_.observed_data["y"].shape[0] == len(X) + 2
    assert np.mean(np.abs(after.mean - before.mean) / before.std) < 0.25
    assert 0.75 < np.median(after.std / before.std) < 1.25


@pytest.mark.parametrize("name", ["v1/rvr_mcmc", "v2/rvc_mcmc", "earlier/student_mcmc"])
def test_its_draws_are_those_of_its_graph(name):
    model = bk.load(FOLDER / f"{name}.nc")
    graph, draws = model.to_pymc(), model.idata_.posterior.to_dataset().isel(chain=0, draw=0)
    values = {variable: draws[variable.name].values for variable in graph.free_RVs}
    weights = graph["w"].eval(values, on_unused_input="ignore", mode="FAST_COMPILE")
    np.testing.assert_allclose(weights, draws["w"], 1e-6, 1e-9)
