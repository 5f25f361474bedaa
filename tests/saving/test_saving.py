import copy
import json
import re
import runpy
import warnings
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.gaussian_process.kernels import RBF as ScikitRBF
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold

import bayeskern as bk
from bayeskern.io import Field, ModelFileError, Schema, load_with_schema
from bayeskern.saving import content as saved_content
from bayeskern.saving import files
from bayeskern.saving.content import content_of
from bayeskern.saving.tree import Flattener, digest, unflatten

zoo = runpy.run_path(str(Path(__file__).with_name("saved_models.py")))
X, Y, FOLDER, outputs = zoo["X"], zoo["Y"], zoo["FOLDER"], zoo["outputs"]
pytestmark = pytest.mark.filterwarnings("ignore::bayeskern.UnknownCellWarning")
VERSIONS = range(1, files.FORMAT_VERSION + 1)


@pytest.fixture(scope="module")
def models():
    return {name: zoo["fitted"](name) for name in zoo["QUICK"]}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "模型.nc"


@pytest.fixture
def saved(models, path):
    bk.save(models["rvr"], path, data=True)
    return path


def reloaded(model, path, data=True):
    bk.save(model, path, data=data)
    return bk.load(path)


def rewrite(path, change):
    """Edit the manifest and mend its checksum, as only a deliberate edit would."""
    with h5py.File(path, "r+") as file:
        manifest = json.loads(file["manifest"][()].tobytes())
        change(manifest)
        del file["manifest"]
        file["manifest"] = text = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
        file.attrs["manifest_sha256"] = np.bytes_(digest(text))


@pytest.mark.parametrize("name", sorted(zoo["NEED_DATA"]))
def test_a_model_that_gives_its_targets_away_needs_data(models, name, path):
    with pytest.raises(ModelFileError, match=r"gives its training data away: it .* data=True"):
        bk.save(models[name], path)
    assert not path.exists()


@pytest.mark.parametrize(
    ("name", "data"),
    [(name, True) for name in zoo["QUICK"]]
    + [(name, False) for name in zoo["QUICK"] if name not in zoo["NEED_DATA"]],
)
def test_predictions_after_loading_are_identical(models, name, data, path):
    expected = outputs(models[name])  # first, so that cached properties are filled
    loaded = reloaded(models[name], path, data)
    assert repr(loaded) == repr(models[name])
    assert vars(loaded).keys() == vars(models[name]).keys()
    np.testing.assert_equal(outputs(loaded), expected)


@pytest.mark.parametrize("name", ["rvr", "rvr_mcmc", "bayesian_pca"])
def test_draws_survive(models, name, path):
    expected = models[name].idata_.posterior.to_dataset()
    xr.testing.assert_equal(reloaded(models[name], path).idata_.posterior.to_dataset(), expected)


def test_a_row_that_was_set_aside_stays_so(path):
    y = np.column_stack([zoo["SPIKED"], Y])
    model = bk.RVR(bk.kernels.RBF(2.0)).fit(X, y)
    assert [fit.tuning.set_aside.tolist() for fit in model.fits_] == [[3], []]
    for loaded, fit in zip(reloaded(model, path).fits_, model.fits_, strict=True):
        np.testing.assert_array_equal(loaded.outliers, fit.outliers)
        np.testing.assert_array_equal(loaded.model.data.rows, fit.model.data.rows)


def test_a_loaded_model_learns_on_as_the_original_does(models, path):
    original = clone(models["rvr"]).fit(X[:24], Y[:24])
    loaded = reloaded(original, path).partial_fit(X[24:], Y[24:])
    np.testing.assert_array_equal(
        loaded.predict(X), original.partial_fit(X[24:], Y[24:]).predict(X)
    )


@pytest.mark.parametrize("version", VERSIONS)
def test_files_of_every_version_still_predict_the_same(version, path):
    folder = FOLDER / f"v{version}"
    expected = json.loads((folder / "expected.json").read_text())
    assert expected.keys() == {path.stem for path in folder.glob("*.nc")}
    for name, methods in expected.items():
        found = outputs(model := bk.load(folder / f"{name}.nc"))
        np.testing.assert_equal(outputs(reloaded(model, path, name in zoo["NEED_DATA"])), found)
        for method, values in methods.items():
            np.testing.assert_allclose(found[method], values, 1e-6, 1e-8, err_msg=name)


@pytest.mark.parametrize("name", ["rvr", "rvr_student", "rvc", "gpr", "gpr_mcmc"])
def test_a_model_of_format_3_says_the_same_after_saving_again(name, path):
    model, rows = bk.load(FOLDER / "v3" / f"{name}.nc"), np.vstack([X[:2], 3 * X[:2]])
    again = reloaded(model, path)
    np.testing.assert_array_equal(again.predict_draws(rows), model.predict_draws(rows))
    np.testing.assert_equal(again.predict_gradient(rows, True), model.predict_gradient(rows, True))


def test_saved_names_change_only_with_a_new_version(models):
    recorded = json.loads((FOLDER / f"v{files.FORMAT_VERSION}" / "fields.json").read_text())
    found = zoo["saved_fields"](models.values())
    assert {name: found.get(name) for name in recorded} == recorded, (
        'The saved names changed. Follow "Changing the format" in docs/saving.md.'
    )


def test_the_manual_lists_every_record(models):
    manual = (Path(__file__).parents[2] / "docs" / "saving.md").read_text(encoding="utf-8")
    for name, paths in zoo["saved_fields"](models.values()).items():
        if name in saved_content.ESTIMATORS:
            parameters = saved_content.class_named(name)._get_param_names()
            keys = {path.split(".")[-1] for path in paths.split() if "_." not in path}
            keys = {key for key in keys - set(parameters) if not key.endswith("_")}
            assert {key for key in keys if f"`{key}`" not in manual} == set(), name


def test_a_file_names_only_public_classes(models):
    text = json.dumps(Flattener().tree(content_of(list(models.values())), ""))
    names = set(re.findall(r'"class": "([\w.]+)"', text)) - {"sklearn.KFold"}
    assert {"RVR", "priors.StudentT", "likelihoods.StudentT"} <= names
    assert all(isinstance(attrgetter(name)(bk), type) for name in names)
    assert not re.search(r'"_\w+":', text)


@pytest.mark.parametrize("inference", ["evidence", "mcmc"])
@pytest.mark.parametrize("likelihood", bk.likelihoods.NAMED_LIKELIHOODS)
def test_every_likelihood_survives(likelihood, inference, path):
    model = bk.RVR(bk.kernels.RBF(2.0), likelihood=likelihood, inference=inference, **zoo["FEW"])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bk.SamplingWarning)  # so few draws never converge
        y = np.ceil(np.exp(Y + 1)) / (20 if likelihood == "beta" else 1)
        model.fit(X, y, trials=20 if likelihood == "binomial" else None)
    loaded, rows = reloaded(model, path), np.vstack([X[:3], 4 * X[:3]])
    assert loaded.likelihood_ == model.likelihood_
    for method in ("predict_interval", "predict_variance", "predict_draws"):
        np.testing.assert_array_equal(getattr(loaded, method)(rows), getattr(model, method)(rows))


def test_a_likelihood_is_refused_by_name_until_the_package_exports_it(path, monkeypatch):
    @dataclass(frozen=True)
    class Heavy(bk.likelihoods.StudentT):
        pass

    model = bk.ARDRegressor(likelihood=Heavy(nu=3.0)).fit(X, Y)
    with pytest.raises(ModelFileError, match="likelihood is a Heavy"):
        bk.save(model, path)
    monkeypatch.setattr(bk.likelihoods, "Heavy", Heavy, raising=False)
    loaded = reloaded(model, path)
    assert loaded.likelihood == Heavy(nu=3.0)
    np.testing.assert_equal(outputs(loaded), outputs(model))


@pytest.mark.parametrize("estimator", [bk.RVR("rbf"), bk.KernelRidge()])
def test_a_model_of_dates_reads_them_after_loading(estimator, path):
    frame = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=len(Y)), "x": X[:, 0]})
    model = clone(estimator).fit(frame, Y)
    loaded = reloaded(model, path)
    assert loaded.time_kinds_ == model.time_kinds_
    np.testing.assert_array_equal(loaded.predict(frame), model.predict(frame))


def test_weights_and_groups_are_kept_as_given(path):
    weights, groups = np.linspace(0, 0.5, len(Y)), np.arange(len(Y)) // 2
    model = bk.RVR("rbf", random_state=0).fit(X[:12], Y[:12], weights[:12], groups[:12])
    loaded = reloaded(model.partial_fit(X[12:14], Y[12:14]), path)
    for each in (model, loaded):  # so many more rows that the kernel is learnt again
        each.partial_fit(X[14:], Y[14:], weights[14:], groups[14:] % 9)
    np.testing.assert_equal(outputs(loaded), outputs(model))


def test_parameters_set_after_the_fit_leave_it_alone(models, path):
    model = copy.deepcopy(models["rvr"]).set_params(kernel="linear", calibrate=False, draws=3)
    loaded = reloaded(model, path)
    assert loaded.kernel == "linear"
    np.testing.assert_array_equal(loaded.predict_draws(3 * X), models["rvr"].predict_draws(3 * X))


def test_every_public_estimator_kernel_and_prior_is_allowed(models):
    def classes(module, names, base):
        found = (getattr(module, name, None) for name in names)
        return {item for item in found if isinstance(item, type) and issubclass(item, base)}

    estimators = classes(bk, bk.__all__, BaseEstimator)
    assert estimators == {type(model) for model in models.values()}
    parts = classes(bk.kernels, bk.kernels.__all__, bk.kernels.Kernel)
    parts |= classes(bk.priors, vars(bk.priors), bk.priors.Prior)
    unnamed = {cls.__name__ for cls in estimators | parts if saved_content.name_of(cls) is None}
    assert unnamed == {"Kernel", "CallableKernel", "Prior"}


@given(
    arrays.arrays(
        st.sampled_from(["f8", "f4", ">f8", "i8", "u1", "?", "U3", "M8[D]"]),
        arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3),
    ),
    st.booleans(),
)
def test_any_array_keeps_its_values_and_order(array, transposed):
    array, flattener = array.T if transposed else array, Flattener()
    tree = json.loads(json.dumps(flattener.tree({"a": array}, "x"), allow_nan=False))
    copy = unflatten(tree, flattener.arrays)["a"]
    np.testing.assert_array_equal(copy, array)
    assert copy.dtype.kind == array.dtype.kind
    assert copy.flags.f_contiguous == array.flags.f_contiguous


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_a_generator_resumes_where_it_was(make, path):
    model = bk.ARDRegressor(random_state=make(1)).fit(X, Y)
    assert reloaded(model, path).random_state.random() == model.random_state.random()


@pytest.mark.parametrize("labels", [Y > 0, pd.Series(np.where(Y > 0, "高", "=低")), (Y > 0) * 2.0])
def test_labels_keep_their_type(labels, path):
    model = bk.ARDClassifier().fit(X, labels)
    np.testing.assert_array_equal(reloaded(model, path).predict(X), model.predict(X), strict=True)


def test_the_schema_travels_with_the_model(models, path):
    schema = Schema(tuple(Field(name, "number") for name in "甲乙丙"), (Field("y", "number"),))
    bk.save(models["rvr"], path, schema=schema)
    assert load_with_schema(path)[1] == schema
    with pytest.raises(ModelFileError, match="makes 1 features"):
        bk.save(models["rvr"], path, schema=Schema(schema.features[:1], schema.targets))


def test_the_file_is_ordinary_netcdf(saved, models):
    with xr.open_dataset(saved, engine="h5netcdf") as file:
        assert file.attrs["format_version"] == files.FORMAT_VERSION
        np.testing.assert_array_equal(file["X"], X)
        np.testing.assert_array_equal(file["RVR.fits_.0.model.data.given_X"], X)


@pytest.mark.parametrize("kernel", [lambda A, B: A @ B.T, ScikitRBF()])
@pytest.mark.parametrize("estimator", [bk.RVR, bk.KernelRidge])
def test_a_callable_kernel_is_refused_and_the_old_file_stays(estimator, kernel, saved):
    before = saved.read_bytes()
    with pytest.raises(ModelFileError, match="callable kernel"):
        bk.save(estimator(kernel).fit(X, Y), saved, data=True)
    assert saved.read_bytes() == before


def test_what_cannot_be_saved_is_named(models, path):
    class Mine(bk.kernels.RBF):
        pass

    with pytest.raises(ModelFileError, match="kernel is a Mine"):
        bk.save(bk.RVR(Mine(1.0)).fit(X, Y), path)

    class Own(bk.priors.ARD):
        pass

    with pytest.raises(ModelFileError, match="prior is a Own"):
        bk.save(bk.ARDRegressor(prior=Own()).fit(X, Y), path)
    with pytest.raises(ModelFileError, match=r"set_params\(cv=None\)"):
        bk.save(bk.ARDRegressor(cv=KFold(3).split(X)).fit(X, Y), path)
    with pytest.raises(ModelFileError, match="not a Ridge"):
        bk.save(Ridge().fit(X, Y), path)
    with pytest.raises(NotFittedError):
        bk.save(bk.RVR(), path)
    with pytest.raises(ModelFileError, match="cannot be written"):
        bk.save(models["rvr"], path / "model.nc")
    assert not list(path.parent.iterdir())


def test_a_failed_write_leaves_the_old_file(saved, models, monkeypatch):
    def disk_full(descriptor):
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(files.os, "fsync", disk_full)
    with pytest.raises(ModelFileError, match="No space left"):
        bk.save(models["rvc"], saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_other_files_are_refused(path):
    with pytest.raises(ModelFileError, match="cannot be read"):
        bk.load(path)
    for content in (b"", b"a,b\n1,2\n"):
        path.write_bytes(content)
        with pytest.raises(ModelFileError, match="not a bayeskern model"):
            bk.load(path)
    xr.Dataset({"a": ("x", [1, 2])}).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(ModelFileError, match="not a bayeskern model"):
        bk.load(path)


def test_a_newer_file_asks_for_an_upgrade(saved):
    with h5py.File(saved, "r+") as file:
        file.attrs["format_version"] = files.FORMAT_VERSION + 1
    with pytest.raises(ModelFileError, match="Upgrade"):
        bk.load(saved)


def test_damage_is_reported_or_harmless(saved, models):
    whole, expected, refused = saved.read_bytes(), models["rvr"].predict(X), 0
    for place in np.linspace(16, len(whole) - 1, 40).astype(int):
        saved.write_bytes(whole[:place])
        with pytest.raises(ModelFileError, match="damaged"):
            bk.load(saved)
        saved.write_bytes(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        try:
            np.testing.assert_array_equal(bk.load(saved).predict(X), expected)
        except ModelFileError:
            refused += 1
    assert refused > 10


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tree: tree.update({"class": "collections:Counter"}), "not allowed"),
        (lambda tree: tree.update({"class": "Fit"}), "not allowed"),
        (lambda tree: tree["fitted"].update(predict=1), "cannot have a field"),
        (lambda tree: tree["fitted"].update(__class__=1), "cannot have a field"),
        (lambda tree: tree["of"].update(predict=1), "unexpected keyword"),
        (lambda tree: tree.update({"class": "kernels.RBF", "of": {}}), "no estimator"),
        (lambda tree: tree.pop("fitted"), "no estimator"),
        (lambda tree: tree["fitted"]["fits"][0]["of"].pop("optimum"), "optimum"),
    ],
)
def test_only_allowed_classes_and_fields_are_built(saved, change, message):
    rewrite(saved, lambda manifest: change(manifest["estimator"]))
    with pytest.raises(ModelFileError, match=message):
        bk.load(saved)


def test_arrays_in_other_files_are_not_followed(saved):
    other, name = saved.with_name("other.nc"), "X"
    other.write_bytes(saved.read_bytes())
    with h5py.File(saved, "r+") as file:
        del file[name]
        file[name] = h5py.ExternalLink(str(other), name)
    with pytest.raises(ModelFileError, match="is missing"):
        bk.load(saved)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tree: tree.update({"class": "collections:Counter"}), "not allowed"),
        (lambda tree: tree["of"].update(predict=1), "cannot have a field"),
        (lambda tree: tree["of"]["fits_"][0]["of"].pop("solution"), "solution"),
    ],
)
def test_an_earlier_format_is_held_to_the_same_rules(path, change, message):
    path.write_bytes((FOLDER / "v2" / "rvr.nc").read_bytes())
    rewrite(path, lambda manifest: change(manifest["estimator"]))
    with pytest.raises(ModelFileError, match=message):
        bk.load(path)
