"""Run the scripts as notebooks, and save them with their outputs.

With `--check`, nothing is saved, and a saved notebook that differs from its script is
an error.
"""

import sys
from pathlib import Path

import jupytext
import nbformat
from nbclient import NotebookClient

HERE = Path(__file__).parent


def sources(notebook):
    return [(cell.cell_type, cell.source) for cell in notebook.cells]


for name in ("mnist", "imagenet", "language_model"):
    notebook, saved = jupytext.read(HERE / f"{name}.py"), HERE / f"{name}.ipynb"
    checking = "--check" in sys.argv
    if checking and sources(nbformat.read(saved, 4)) != sources(notebook):
        sys.exit(f"{saved.name} has drifted from {name}.py. Run `make notebooks`.")
    NotebookClient(
        notebook, kernel_name="python3", record_timing=False, coalesce_streams=True
    ).execute(cwd=HERE)
    notebook.metadata = {
        "jupytext": {"formats": "ipynb,py:percent", "notebook_metadata_filter": "-all"},
        "kernelspec": {
            "name": "python3",
            "display_name": "Python 3",
            "language": "python",
        },
    }
    for number, cell in enumerate(notebook.cells):
        cell.id = f"cell-{number}"
        if (
            cell.cell_type == "code"
        ):  # warnings hold local paths, and pictures come twice
            cell.outputs = [out for out in cell.outputs if out.get("name") != "stderr"]
            for output in cell.outputs:
                output.get("data", {}).pop("image/jpeg", None)
    if not checking:
        nbformat.write(notebook, saved)
    print(f"{saved.name} ran")
