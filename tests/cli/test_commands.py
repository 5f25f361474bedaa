import contextlib
import io
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayeskern as bk
from bayeskern.cli import parser
from bayeskern.cli.study import parse_kernel
from bayeskern.kernels import RBF, Kernel, Linear, Matern, Periodic
from bayeskern.likelihoods import NAMED_LIKELIHOODS

COLUMNS = "samples.csv --use 温度 mix --folds 2 -j 1"
FIT = f"fit {COLUMNS} -k 'rbf(1.5)'"


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "bayeskern", "fit", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip().split(".")[0] for line in done.stderr.splitlines()}
    assert "--target" in done.stdout
    assert "bayeskern" in imported
    assert not imported & {"numpy", "pandas", "scipy", "sklearn", "numba", "pymc", "matplotlib"}


def test_the_help_lists_the_real_priors():
    assert set(parser.PRIORS) == set(bk.priors.NAMED_PRIORS)


def test_the_help_lists_the_real_likelihoods(run):
    assert all(name in run("fit --help").out for name in NAMED_LIKELIHOODS)
    assert ", ".join(NAMED_LIKELIHOODS) in run("fit --example meats --likelihood t", 2).err


@pytest.mark.parametrize("likelihood", ["student_t", "poisson", "negative_binomial"])
@pytest.mark.slow
@pytest.mark.filterwarnings("default::bayeskern.SamplingWarning")
def test_every_likelihood_is_fitted_without_a_kernel_and_sampled(run, samples, likelihood):
    counts = np.random.default_rng(0).poisson(np.exp(samples["温度"] / 2))
    samples.assign(count=counts).to_csv("samples.csv", index=False)
    flags = f"-t count --task regression -k none --likelihood {likelihood} --draws 50 --chains 2"
    result = run(f"compare {COLUMNS} {flags} --json -o model.nc").json
    widths = {row["engine"]: row["interval_width"] for row in result["sampled"]}
    assert widths["mcmc"] == pytest.approx(widths["type-II"], rel=0.3)
    assert bk.load("model.nc").likelihood_.name == likelihood


def test_a_wild_cell_is_named_once_by_its_row_in_the_file(run, samples):
    samples.loc[3, "slump"], samples.loc[20, "温度"] = np.nan, -999
    samples.to_csv("samples.csv", index=False)
    done = run(f"fit {COLUMNS} -t slump -k none --json")
    assert "Left out row 22, where column '温度'" in done.json["notes"][-1]
    assert done.err.count("-999") == 1
    assert done.json["scores"][0]["rmse"] < 0.15


def test_a_model_fitted_to_times_in_python_reads_them_from_a_file(run):
    rng = np.random.default_rng(0)
    seconds = rng.integers(60, 80_000, 40)
    X = pd.DataFrame(
        {"day": pd.date_range("2024-01-01", periods=40), "took": pd.to_timedelta(seconds, "s")}
    )
    model = bk.ARDRegressor().fit(X, np.arange(40) + seconds / 3_600 + rng.normal(size=40))
    bk.save(model, "model.nc")
    X.assign(took=X["took"].astype(str).str[-8:]).to_csv("new.csv", index=False)
    rows = run("predict model.nc new.csv --json").json["predictions"]
    np.testing.assert_allclose([row["y_mean"] for row in rows], model.predict(X))


def test_fit_prints_the_held_out_scores_of_the_python_api(run, samples):
    done = run(f"{FIT} -t strength slump --json")
    X = samples[["温度", "mix"]]
    direct = bk.compare([RBF(1.5)], X, samples[["strength", "slump"]], cv=2)
    scores = pd.DataFrame(done.json["scores"]).set_index("target")
    for metric in ("rmse", "mae", "mape", "coverage"):
        np.testing.assert_allclose(scores[metric], direct.by_output[metric])
    assert scores["vectors"].tolist() == direct.models[direct.best].n_vectors_.tolist()
    assert "Regression of 'strength', 'slump'" in done.err


def test_choices_and_gaps_are_announced_on_standard_error(run, samples):
    samples.loc[3, "温度"] = np.nan
    samples.to_csv("samples.csv", index=False)
    done = run("fit samples.csv -t STRENGTH --ignore slump,grade -k none --folds 2")
    for note in ("Left out 'Sample ID'", "--use", "Kept 1 row of 50", "'mix' as categories"):
        assert note in done.err
    assert all(word in done.out for word in ("rmse", "mae", "mape", "coverage", "vectors"))
    assert "Left out" not in done.out


def test_the_task_can_be_overridden(run, samples):
    samples.assign(code=(samples["温度"] > 3) * 1).to_csv("samples.csv", index=False)
    assert run(f"{FIT} -t code --json").json["task"] == "classification"
    assert run(f"{FIT} -t code --json --task regression").json["task"] == "regression"


@pytest.mark.parametrize(("target", "estimator"), [("slump", bk.RVR), ("grade", bk.RVC)])
def test_the_default_model_is_that_of_the_python_api(run, samples, target, estimator):
    run(f"fit samples.csv --use 温度 -t {target} --folds 2 -o model.nc")
    direct = estimator().fit(samples[["温度"]], samples[target])
    assert repr(bk.load("model.nc").kernel_) == repr(direct.kernel_)


def test_predict_matches_columns_by_name_and_keeps_every_row(run, samples):
    run("fit samples.csv -t strength slump --ignore grade -k 'rbf(1.5)' --folds 2 -o model.nc")
    rows = ["MIX,other,温度,sample id", "wet,a,2.5,007", "damp,b,1,=A1", "dry,c,,9", "dry,d,90,10"]
    Path("new.csv").write_text("\n".join(rows), encoding="utf-8")
    done = run("predict model.nc new.csv --prob 0.8 --keep other")
    found = pd.read_csv(io.StringIO(done.out), dtype={"sample id": str})
    ends = ("mean", "sd", "lower", "upper")
    results = [f"{name}_{end}" for name in ("strength", "slump") for end in ends]
    assert list(found) == ["row", "sample id", "other", *results, "unfamiliar", "problem"]
    assert found["sample id"].tolist() == ["007", "'=A1", "9", "10"]
    assert found["problem"].notna().tolist() == [False, True, True, False]
    assert found["unfamiliar"][[0, 3]].tolist() == [False, True]
    model = bk.load("model.nc")
    X = pd.DataFrame({"温度": [2.5, 1, None, 90], "mix": ["wet", "damp", "dry", "dry"]})
    with pytest.warns(bk.UnknownCellWarning):
        expected = np.stack([*model.predict(X, True), *model.predict_interval(X, 0.8)], axis=-1)
    np.testing.assert_allclose(found[results], expected.reshape(4, -1))
    assert abs(found["strength_mean"][0] - (11 + np.sin(2.5))) < 0.2

    assert run("predict model.nc new.csv -o out.csv").out == ""
    assert len(pd.read_csv("out.csv")) == 4
    Path("new.csv").write_text("mix,温度\nwet,1\ndry,hot\n", encoding="utf-8")
    assert run("predict model.nc new.csv --json").json["predictions"][1]["slump_mean"] is None
    Path("new.csv").write_text("mix,heat\nwet,1\ndry,2\n")
    assert "'温度'" in run("predict model.nc new.csv", 1).err


def test_predict_gives_classes_probabilities_and_surprise(run, samples):
    assert "Classification" in run(f"{FIT} -t grade -o model.nc").err
    samples.loc[samples["温度"].idxmax(), "grade"] = "low"
    samples.loc[0, "grade"] = ""
    samples.to_csv("new.csv", index=False)
    found = pd.read_csv(io.StringIO(run("predict model.nc new.csv --surprise").out))
    assert np.mean(found["grade_class"] == np.where(samples["温度"] > 3, "'=high", "low")) > 0.9
    np.testing.assert_allclose(found["grade_prob_=high"] + found["grade_prob_low"], 1)
    assert found["grade_surprise"].idxmax() == samples["温度"].idxmax()
    assert np.isnan(found["grade_surprise"][0])


def test_predict_takes_a_model_that_was_fitted_in_python(run, samples):
    model = bk.ARDRegressor().fit(samples[["温度"]], samples[["slump"]])
    bk.save(model, "model.nc")
    found = pd.DataFrame(run("predict model.nc samples.csv --json").json["predictions"])
    np.testing.assert_allclose(found["slump_mean"], model.predict(samples[["温度"]])[:, 0])
    bk.save(model.fit(samples[["温度"]].to_numpy(), samples["slump"]), "model.nc")
    assert "without column names" in run("predict model.nc samples.csv", 1).err


def test_compare_ranks_then_samples_the_winner(run, samples):
    result = run(f"compare {COLUMNS} -t strength -k linear 'rbf(1.5)' --json -o best.nc").json
    assert [row["model"] for row in result["models"]] == ["rbf(1.5)", "linear"]
    assert {"log_score", "se", "log_evidence", "rmse", "coverage"} < result["models"][0].keys()
    type_ii, mcmc = result["sampled"]
    assert (type_ii["engine"], type_ii["r_hat"], mcmc["engine"]) == ("type-II", None, "mcmc")
    assert mcmc["r_hat"] <= 1.01
    assert 0.06 < mcmc["noise"] < 0.16
    assert bk.load("best.nc").noise_std_ == type_ii["noise"]


@pytest.mark.slow
@pytest.mark.filterwarnings("default::bayeskern.SamplingWarning")
def test_a_seed_repeats_a_sampled_fit_on_any_number_of_cores(run, samples):
    line = f"{FIT} -t strength --prior horseshoe --draws 20 --chains 2 --json"
    first, again, other = run(line), run(f"{line} -j 2"), run(f"{line} --seed 1")
    assert first.json == again.json != other.json
    assert first.err.count("warning: The chains may not have converged") == 1
    assert ".py" not in first.err


def test_groups_are_held_out_together(run, samples):
    # Each batch has its own level, which its near-identical rows would give away.
    batches = pd.concat([samples[:12]] * 4).assign(level=lambda rows: np.cos(9.0 * rows.index**2))
    batches["温度"] = batches.index + np.linspace(0, 0.01, 48)
    batches.to_csv("b.csv", index=False)
    line = "fit b.csv -t level --use 温度 -k 'rbf(0.3)' --json"
    leaky, grouped = (
        run(line + flag).json["scores"][0] for flag in (" --no-group", " --group 'sample id'")
    )
    assert grouped["rmse"] > 5 * leaky["rmse"]


@pytest.mark.slow
def test_check_prints_the_verdict_of_the_python_api(run):
    X, y = bk.datasets.make_sinc(40, random_state=0)
    pd.DataFrame({"x": X[:, 0], "y": y}).to_csv("sinc.csv", index=False)
    result = run("check sinc.csv -t y -k 'rbf(2)' --folds 2 --draws 50 --json").json
    direct = bk.check_evidence(bk.RVR(RBF(2), draws=50, random_state=0), X, y, cv=2)
    assert (result["verdict"], result["advice"]) == (direct.verdict, direct.advice)
    table = pd.DataFrame(result["check"]).set_index("quantity")
    np.testing.assert_allclose(
        table["type-II"]["held-out RMSE"], direct.table["type-II"]["held-out RMSE"]
    )
    assert np.isfinite(table["MCMC"]["log marginal likelihood"])


def test_one_column_far_out_of_range_is_flagged_among_many(run):
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(260, 12))).add_prefix("x")
    bk.save(bk.ARDRegressor().fit(wide[:160], wide["x0"][:160]), "model.nc")
    wide.loc[259, "x0"] = 7.0
    wide[160:].to_csv("new.csv", index=False)
    rows = run("predict model.nc new.csv --json").json["predictions"]
    assert [row["row"] for row in rows if row["unfamiliar"]] == [101]


@pytest.mark.slow
@pytest.mark.parametrize(("target", "machine"), [("strength slump", "SVR"), ("grade", "SVC")])
def test_baselines_join_the_table_but_never_become_the_model(run, samples, target, machine):
    done = run(f"{FIT} -t {target} --baselines --json")
    rows = {row["model"]: row for row in done.json["models"]}
    assert rows.keys() == {"rbf(1.5)", "elastic net", machine, "MLP"}
    assert all(row["error"] is None for row in rows.values())
    assert all(row.get("rmse", 0) < 0.6 and row.get("accuracy", 1) > 0.8 for row in rows.values())
    assert done.json["model"] == "rbf(1.5)"
    assert "warning" not in done.err


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("", 2, "COMMAND"),
        ("fit -t strength samples.csv", 2, "before the options"),
        ("fit samples.csv --example meats", 2, "either"),
        ("fit samples.csv -t slump --folds 1", 2, "from 2 up"),
        ("predict model.nc samples.csv --prob 95", 2, "between 0 and 1"),
        ("fit samples.csv", 1, "--target. The columns are 'Sample ID'"),
        ("fit nowhere.csv -t slump", 1, "cannot be read"),
        ("fit samples.csv -t strenght", 1, "Did you mean 'strength'"),
        ("fit samples.csv -t slump --sheet 2", 1, "Leave out --sheet"),
        ("fit samples.csv -t slump -k gauss", 1, "not a kernel"),
        ("fit samples.csv -t slump -k 'rbf(-1)'", 1, "must be positive"),
        ("fit samples.csv -t slump --prior horseshoe --engine evidence", 1, "fit every prior"),
        ("fit samples.csv -t slump --group slump", 1, "both"),
        ("fit samples.csv -t slump -o ./samples.csv", 1, "overwrite the table"),
        ("fit samples.csv -t slump -o a --report a", 1, "overwrite the file of --out"),
        ("fit samples.csv -t slump -o nowhere/model.nc", 1, "missing or read-only"),
        ("predict model.nc samples.csv -o model.nc", 1, "overwrite the model"),
        ("predict model.nc samples.csv -o out.xlsx", 1, "out.csv"),
        ("predict samples.csv samples.csv", 1, "not a bayeskern model"),
    ],
)
def test_a_mistake_gets_a_message_and_an_exit_code(run, samples, line, code, message):
    before = Path("samples.csv").read_bytes()
    done = run(line, code)
    assert message in done.err
    assert done.out == ""
    assert Path("samples.csv").read_bytes() == before


@pytest.mark.parametrize("flags", ["--search", "--prior gp", "--prior ridge", "--prior ard gp"])
def test_a_model_that_gives_its_targets_away_is_refused_before_any_fit(run, samples, flags):
    said = run(f"compare samples.csv -t slump --use 温度 {flags} -o model.nc", 1).err
    assert "--out needs --with-data" in said
    assert not any(step in said for step in ("Searching", "Cross-validating"))


@pytest.mark.parametrize("flags", ["--prior gp --with-data", "--prior ridge -k none"])
def test_a_dense_model_is_saved_with_its_data_or_if_it_is_linear(run, samples, flags):
    run(f"fit samples.csv -t slump --use 温度 --folds 2 -j 1 {flags} -o model.nc")
    assert len(run("predict model.nc samples.csv --json").json["predictions"]) == len(samples)


def test_a_message_names_the_flag_that_settles_it(run):
    rows = [f"{day % 12 + 1:02}/{day // 12 + 1:02}/2024,{day}.5" for day in range(20)]
    Path("dated.csv").write_text("\n".join(["when,y", *rows]))
    assert "--dayfirst or --monthfirst" in run("fit dated.csv -t y", 1).err
    assert "'when' as times" in run("fit dated.csv -t y -k none --dayfirst").err


def test_an_interrupt_exits_quietly(run, samples, monkeypatch):
    def interrupted(*arguments, **options):
        with contextlib.suppress(KeyboardInterrupt):  # as the sampler does
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr("bayeskern.validation.compare", interrupted)
    assert run(f"{FIT} -t slump", 130).err.endswith("Interrupted.\n")


def test_the_scheduler_flag_names_the_extra_that_it_needs(run, samples, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "bayeskern[dask]" in run(f"{FIT} -t slump --scheduler unused", 1).err


def test_formulas_build_kernels():
    expected = (RBF(2) + Linear()) * Periodic(period=12, columns=["温度"]) + 3.0 * Matern(nu=0.5)
    formula = "(RBF(2)+linear)*periodic(period=12, columns=['温度']) + 3*matern12"
    assert repr(parse_kernel(formula)) == repr(expected)


@given(st.lists(st.sampled_from([*"+*(),=.2 -'", "rbf", "poly", "**", "exit", "nu"]), max_size=7))
def test_any_formula_gives_a_kernel_or_a_message(parts):
    try:
        outcome = parse_kernel("".join(parts))
    except ValueError as error:
        outcome = str(error)
    assert isinstance(outcome, Kernel) or "is not a kernel" in outcome


@pytest.mark.parametrize("command", ["fit", "compare"])
@pytest.mark.parametrize("likelihood", ["student_t", "poisson"])
@pytest.mark.slow
def test_the_likelihood_reaches_the_model_and_its_report(run, command, likelihood):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 6, 60)
    pd.DataFrame({"x": x, "n": rng.poisson(np.exp(2 + np.sin(x)))}).to_csv("n.csv", index=False)
    line = f"{command} n.csv -t n -k 'rbf(1.5)' --folds 2 -j 1 --likelihood {likelihood}"
    run(f"{line} --task regression -o m.nc --report r.html --no-check")
    model = bk.load("m.nc")
    assert model.likelihood == likelihood
    assert "Calibration" in Path("r.html").read_text(encoding="utf-8")
    assert "--task regression" in run(f"{line} --task classification", code=1).err
