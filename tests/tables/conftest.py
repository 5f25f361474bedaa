import pytest

from bayeskern.io import read_table


@pytest.fixture
def table(tmp_path):
    """Read CSV text as a table."""

    def read(text, **options):
        path = tmp_path / "data.csv"
        path.write_text(text, encoding="utf-8")
        return read_table(path, **options)

    return read
