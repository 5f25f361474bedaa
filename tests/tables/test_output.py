import csv
import io

import numpy as np
import pandas as pd
import pytest

from bayeskern.io import TableError, write_csv
from bayeskern.support.folders import replacing


@pytest.mark.parametrize("dtype", ["str", "object", "category"])
def test_text_stays_text_and_numbers_stay_numbers(dtype):
    labels = pd.Series(["=1+1", " @SUM(A1)", "-2+3", "-1", "a\r=b", None], dtype=dtype)
    write_csv(pd.DataFrame({"+name": labels, "y": [-0.1] * 5 + [np.nan]}), stream := io.StringIO())
    header, *rows = csv.reader(io.StringIO(stream.getvalue(), newline=""))
    assert header == ["'+name", "y"]
    assert [row[0] for row in rows] == ["'=1+1", "' @SUM(A1)", "'-2+3", "-1", "a\n=b", ""]
    assert [row[1] for row in rows] == ["-0.1"] * 5 + [""]


def test_files_tell_excel_their_encoding(tmp_path):
    write_csv(pd.DataFrame({"强度": [1.5]}), path := tmp_path / "out.csv")
    assert path.read_text("utf-8") == "\ufeff强度\n1.5\n"
    with pytest.raises(TableError, match="cannot be written"):
        write_csv(pd.DataFrame({"y": [1]}), tmp_path / "absent" / "out.csv")


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def fail_halfway():
        with replacing(path) as draft:
            draft.write_text("half")
            raise KeyboardInterrupt

    (path := tmp_path / "out.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        fail_halfway()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
