"""Execute the notebooks in place, so that they are stored with their outputs.

Run ``python notebooks/run.py [NOTEBOOK ...]``; by default, all of them.
"""

import os
import sys
from pathlib import Path

import nbclient
import nbformat


def is_transient(output: nbformat.NotebookNode) -> bool:
    """Whether it is a log, a progress line or a widget, which mean nothing once the run is over."""
    if output.output_type == "display_data":
        return "image/png" not in output.data and "<table" not in output.data.get("text/html", "")
    return output.get("name") == "stderr"


def run(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    nbclient.execute(notebook, cwd=str(path.parent), timeout=600, record_timing=False)
    notebook.metadata.pop("widgets", None)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            for output in cell.outputs:  # no warning is stored, so none may pass unseen
                if output.get("name") == "stderr" and "Warning" in output.text:
                    print(f"{path.name}: {output.text}", file=sys.stderr)
            cell.outputs = [output for output in cell.outputs if not is_transient(output)]
    nbformat.write(notebook, path)


if __name__ == "__main__":
    os.environ.pop("MPLBACKEND", None)  # Agg would keep the pictures out of the outputs
    for name in sys.argv[1:] or sorted(Path(__file__).parent.glob("*.ipynb")):
        run(Path(name))
