"""The example notebook, in a real kernel."""

import ast

import nbclient
import nbformat
import pytest

from tests.support.pages import ROOT


def test_notebook_displays_results_and_recovers_truth(workspace):
    notebook = nbformat.read(ROOT / "docs/examples/study.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=workspace.directory, timeout=600)
    _, sensitivity, emulation, calibration = (
        cell.outputs for cell in notebook.cells if cell.cell_type == "code"
    )
    assert "data:image/png" in sensitivity[-1].data["text/html"]
    assert any("[####" in output.get("text", "") for output in sensitivity)
    assert emulation[-1].text.startswith("0 [[")
    means = ast.literal_eval(calibration[-1].data["text/plain"])
    assert (means["rate"], means["frequency"]) == pytest.approx((0.8, 1.5), abs=0.02)
