import ast
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import BaseEstimator
from sklearn.model_selection import KFold

import bayeskern as bk
from bayeskern.support import parameters as rules


@pytest.mark.parametrize(
    ("rule", "good", "bad"),
    [
        (rules.COUNT | None, [1, np.int8(3), None], [0, 1.0, "1", [1]]),
        (rules.POSITIVE, [1, 1e-300, np.float32(2)], [0, np.inf, np.nan, None, np.ones(2)]),
        (rules.number(at_least=0, at_most=np.inf), [0, np.inf], [-1e-9, np.nan]),
        (rules.number(above=0, at_most=5), [5], [0, 5.01]),
        (rules.BOOLEAN | rules.one_of("auto"), [np.True_, "auto"], [1, "Auto", np.ones(2)]),
        (rules.ARRAY, [[1], range(2), np.eye(2)], ["ab", np.float64(1), None]),
        (rules.CV, [2, KFold(), [([0], [1])], None], [1, "loo", 2.0]),
        (rules.SEED, [0, np.random.default_rng(0), None], [-1, 0.5]),
    ],
)
def test_rules_accept_their_values_and_no_others(rule, good, bad):
    assert all(map(rule.accepts, good))
    assert not any(map(rule.accepts, bad))


def test_the_error_names_the_parameter_its_owner_and_what_would_do():
    message = "The 'thin' parameter of RVR must be an integer of at least 1 or None; got 0."
    with pytest.raises(ValueError, match=message):
        bk.RVR(thin=0).fit(np.eye(3), np.arange(3))
    with pytest.raises(ValueError, match="'method' parameter of sparse_code must be 'basis_p"):
        bk.sparse_code(np.ones(3), np.eye(3), "lasso")


def is_private(name):
    return any(part.startswith("_") and not part.endswith("__") for part in name.split("."))


def test_no_private_name_of_another_library_is_used():
    inherited = set(filter(is_private, dir(BaseEstimator))) | {"_parameter_constraints"}
    found = []
    for file in Path(bk.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                names = [prefix + alias.name for alias in node.names]
                found += [n for n in names if is_private(n) and not n.startswith("bayeskern.")]
            elif (name := getattr(node, "attr", getattr(node, "id", None))) in inherited:
                found.append(f"{name} in {file.name}")
    assert found == []
