"""Each notebook runs from top to bottom, which includes the cell that checks its conclusion."""

import re
from pathlib import Path

import pytest

nbclient = pytest.importorskip("nbclient")
nbformat = pytest.importorskip("nbformat")

FOLDER = Path(__file__).parents[2] / "notebooks"
each_notebook = pytest.mark.parametrize(
    "path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem
)


@each_notebook
def test_notebook_is_stored_with_its_pictures_and_listed(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert notebook.metadata.kernelspec.name == "python3"
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert any("image/png" in output.get("data", {}) for cell in cells for output in cell.outputs)
    assert path.stat().st_size < 1e6
    assert f"({path.name})" in (FOLDER / "README.md").read_text(encoding="utf-8")
    assert f"notebooks/{path.name}" in (FOLDER.parent / "mkdocs.yml").read_text(encoding="utf-8")


@each_notebook
def test_stored_outputs_hold_no_path_warning_or_notice_and_links_lead_somewhere(path):
    cells = nbformat.read(path, as_version=4).cells
    for output in (output for cell in cells for output in cell.get("outputs", [])):
        text = output.get("text") or output.data["text/plain"]
        assert not re.search(r"(?<![\w)])/\w+/\w|[A-Z]:\\|warning|compiling", text, re.I), text
    for cell in (cell for cell in cells if cell.cell_type == "markdown"):
        for target in re.findall(r"\]\(([^)#]+)", cell.source):
            assert (FOLDER / target).is_file(), target


@pytest.mark.slow
@each_notebook
def test_notebook_runs_and_draws(path, monkeypatch):
    # An inherited backend such as Agg would keep the pictures out of the outputs.
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(path, as_version=4)
    nbclient.execute(notebook, cwd=str(FOLDER), timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
