import json

import numpy as np
import pytest

from bayeskern.datasets import EXAMPLES, load_meats
from bayeskern.io import Schema, TableError, prepare, read_table

TRAINING = """\
Sample ID,Load kN,mix,cast,y
A1,1.5,wet,2024-01-05,10.5
A2,2.5,dry,2024-01-06,11.5
A3,,wet,2024-01-07,12.5
A4,4.5,dry,2024-01-08,
A5,5.5,7,2024-01-09,14.5
A6,6.5,wet,2024-01-10,15.5
"""


def columns(**values):
    return "\n".join(
        ",".join(map(str, row)) for row in [values, *zip(*values.values(), strict=True)]
    )


@pytest.fixture
def schema(table):
    saved = json.dumps(prepare(table(TRAINING), "y").schema.to_dict())
    return Schema.from_dict(json.loads(saved))


def test_training_table_becomes_arrays_and_notes(table, schema):
    data = prepare(table(TRAINING), "Y")
    assert data.schema == schema
    assert schema.feature_names == ["Load kN", "mix=7", "mix=dry", "mix=wet", "cast"]
    assert (schema.identifiers, schema.task) == (("Sample ID",), "regression")
    assert data.X[:2].tolist() == [[1.5, 0, 0, 1, 45296], [2.5, 0, 1, 0, 45297]]
    assert data.y.tolist() == [10.5, 11.5, 14.5, 15.5]
    assert data.rows.tolist() == [2, 3, 6, 7]
    assert "Left out 'Sample ID' (identifiers" in data.notes[0]
    assert "2 rows of 6 with missing values: rows 4, 5" in data.notes[1]


def test_new_rows_are_marked_not_dropped(table, schema):
    new = schema.encode(
        table(
            "CAST,extra,Mix,load_kn\n2024-01-05,x,WET,1\n2024-01-05,x,damp,2\n"
            "2024-01-05,x,dry,\n2024-01-05,x,dry,heavy\n2024-01-06,x,7.0,5\n"
        )
    )
    assert new.X[new.ok].tolist() == [[1, 0, 0, 1, 45296], [5, 1, 0, 0, 45297]]
    assert np.isnan(new.X[~new.ok]).all()
    assert new.problems.tolist() == [
        "",
        "column 'Mix' has 'damp', not a category that the model has seen",
        "column 'load_kn' has no value",
        "column 'load_kn' has 'heavy', not a number",
        "",
    ]
    assert new.y is None
    assert "3 rows of 5 cannot be used: rows 3, 4, 5" in new.notes[-1]


def test_observed_targets_come_along(table, schema):
    np.testing.assert_array_equal(schema.encode(table(TRAINING)).y[2:5], [12.5, np.nan, 14.5])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Load kN,cast\n1,2024-01-05\n", "no single column for 'mix'"),
        ("Load kN,mix,cast\n1,wet,45296\n2,dry,45297\n", "'cast': the model needs a date"),
    ],
)
def test_a_new_table_of_another_shape_is_refused(table, schema, text, cause):
    with pytest.raises(TableError, match=cause):
        schema.encode(table(text))


def test_names_that_differ_only_in_case_stay_apart(table):
    schema = prepare(table("T,t,y\n300,1.5,1\n310,2.5,3\n"), "y").schema
    assert schema.encode(table("t,T\n9,350\n")).X.tolist() == [[350, 9]]
    with pytest.raises(TableError, match="no single column for 't'"):
        schema.encode(table("T,other\n350,1\n"))


@pytest.mark.parametrize(
    ("name", "values", "left_out"),
    [
        ("patientId", [7, 7, 9] * 4, True),
        ("编号", [*range(101, 112), "112b"], True),
        ("Sample No.", range(500, 512), True),
        ("k", range(12, 0, -1), True),
        ("remark", [f"seen by {letter}" for letter in "abcdefghijkl"], True),
        ("spare", [1.5] + [""] * 11, True),
        ("year", range(2001, 2013), False),
        ("day", range(1, 13), False),
        ("acid", range(20, 32), False),
        ("ID", np.arange(12) + 0.5, False),  # an inner diameter
        ("NO", [3, 4, 4] * 4, False),  # nitric oxide
    ],
)
def test_identifiers_are_left_out_with_a_note(table, name, values, left_out):
    x = np.linspace(0.1, 2, 12)
    data = prepare(table(columns(**{name: values}, x=x, y=x**2)), "y")
    assert data.schema.feature_names == (["x"] if left_out else [name, "x"])
    assert any(f"Left out {name!r}" in note for note in data.notes) == left_out


def test_use_ignore_and_categorical(table):
    read = table("id,code,region,bad,y\n1,1,NA,1,0.5\n2,2,EU,oops,1.5\n3,1,NA,3,2.5\n")
    assert prepare(read, "y", use=["CODE", "id"]).schema.feature_names == ["code", "id"]
    data = prepare(read, "y", ignore="bad", categorical=["code", "region"])
    assert data.X.tolist() == [[1, 0, 0, 1], [0, 1, 1, 0], [1, 0, 0, 1]]
    np.testing.assert_array_equal(data.schema.encode(read).X, data.X)


@pytest.mark.parametrize(
    ("y", "asked", "task", "first"),
    [
        (["cat", "dog"] * 9, None, "classification", "cat"),
        (["TRUE", "false"] * 9, None, "classification", "true"),
        ([0.0, 1.0] * 9, None, "classification", "0"),
        ([1, 2, 3] * 6, None, "classification", "1"),
        ([1, 2, 3] * 6, "regression", "regression", 1.0),
        ([10, 20, 40] * 6, None, "regression", 10.0),
        ([10, 20, 40] * 6, "classification", "classification", "10"),
    ],
)
def test_task_is_chosen_and_stated(table, y, asked, task, first):
    data = prepare(table(columns(x=np.linspace(0, 1, 18), y=y)), "y", task=asked)
    assert (data.schema.task, data.y[0]) == (task, first)
    assert data.notes[-1].startswith(task.capitalize())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"targets": "load"}, "Did you mean 'Load kN'"),
        ({"targets": "y", "use": ["y", "mix"]}, "'y' is a target"),
        ({"targets": "cast"}, "holds dates"),
        ({"targets": ["y", "mix"]}, "one target at a time"),
        ({"targets": "mix", "task": "regression"}, "row 2, column 'mix': 'wet' is not a number"),
        ({"targets": "y", "ignore": ["load kn", "mix", "cast"]}, "no column to predict from"),
        ({"targets": "y", "task": "ranking"}, "`task` must be"),
        ({"targets": []}, "Name a target"),
    ],
)
def test_mistaken_choices_name_their_cause(table, arguments, cause):
    with pytest.raises(TableError, match=cause):
        prepare(table(TRAINING), **arguments)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("x,y\n1.5,a\n2.5,a\n", "only the class 'a'"), ("x,y\n1.5,\n2.5,1\n", "1 complete row")],
)
def test_nothing_to_learn(table, text, cause):
    with pytest.raises(TableError, match=cause):
        prepare(table(text), "y")


@pytest.mark.parametrize(
    "damage", [{"features": []}, {"targets": [{"name": "y"}]}, {"features": 3}]
)
def test_a_damaged_schema_is_refused(schema, damage):
    with pytest.raises(TableError, match="damaged"):
        Schema.from_dict(schema.to_dict() | damage)


def test_example_files():
    meats, penguins = EXAMPLES["meats"], EXAMPLES["penguins"]
    data = prepare(read_table(meats.path), meats.targets)
    X, y = load_meats(return_X_y=True)
    np.testing.assert_allclose(np.hstack([data.X, data.y]), np.hstack([X, y]), rtol=1e-15)
    data = prepare(read_table(penguins.path), penguins.targets, use=penguins.features)
    assert data.X.shape == (342, 4)
    assert data.schema.targets[0].categories == ("Adelie", "Chinstrap", "Gentoo")


def test_slips_in_typing_a_label_are_mended_or_pointed_out(table):
    labels = ["wet", "ｗｅｔ", "wet.", "Ltd.", "Ltd.", "Ltd.", "dry", "dry", "dry", "dyr"]
    rows = [f"{label},{place}.5" for place, label in enumerate(labels)]
    data = prepare(table("\n".join(["mix,y", *rows])), "y")
    assert data.schema.feature_names == ["mix=Ltd.", "mix=dry", "mix=dyr", "mix=wet"]
    assert data.X.sum(axis=0).tolist() == [3, 3, 1, 3]
    assert any("'dyr' only once, in row 11" in note for note in data.notes)
    new = data.schema.encode(table("mix,other\nｄｒｙ.,1\nltd,2\n"))
    assert new.X.argmax(axis=1).tolist() == [1, 0]
    assert new.ok.all()
