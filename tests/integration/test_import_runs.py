"""Campaigns made from a table, with and without a solver."""

import numpy as np
import pytest

import fabneso_plus
from fabneso_plus.errors import InputError
from fabneso_plus.reporting import outcome

RANGES = "parameters: {a: '0:1', b: '0:1'}\n"
OBSERVED = "observations: {y: {value: 1.5, noise_std: 0.05}, z: {value: 0, noise_std: 0.05}}\n"
MODEL = "def simulate(a, b, c=1):\n    return {'y': a + 2 * b * c, 'extra': a}\n"


@pytest.fixture(autouse=True)
def table(workspace, monkeypatch):
    """y = a + 2 b and z = a - b at 40 points, and a row without a value."""
    monkeypatch.setattr(outcome, "save_figures", lambda *_: [])
    points = np.random.default_rng(0).random((40, 2)).tolist()
    rows = "".join(f"{a},{b},{a + 2 * b},{a - b},checked\n" for a, b in points)
    workspace.write_files({"table.csv": f"a,b,y,z,note\n{rows}0.5,0.5,,0,crashed\n"})


def test_table_is_analysed_without_solver(workspace):
    workspace.write_files({"case/config.yml": RANGES + OBSERVED})
    result = fabneso_plus.import_runs("case", runs="table.csv", name="old")
    assert (result["runs"], result["failed"], result.sound) == (40, 1, True)
    assert result["outputs"].keys() == {"y", "z"}
    indices = fabneso_plus.pce_analysis(name="old")["outputs"]["y"]["sobol_first"]
    assert indices == pytest.approx({"a": 0.2, "b": 0.8}, abs=1e-4)
    posterior = fabneso_plus.gp_calibrate(name="old")
    assert (posterior.sound, posterior["new_runs"]) == (True, 0)
    exact = {"mean": 0.5, "std": 0.05 * 2**0.5 / 3}
    assert {key: posterior["parameters"]["b"][key] for key in exact} == pytest.approx(
        exact, abs=0.003
    )
    assert fabneso_plus.history_match(name="old").sound
    with pytest.raises(InputError, match="names no solver"):
        fabneso_plus.emulate(name="old", n=50)


def test_import_is_idempotent_and_takes_corrections(workspace):
    options = {"a": "0:1", "b": "0:1", "runs": "table.csv", "outputs": "y", "name": "old"}
    assert fabneso_plus.import_runs(**options)["imported"] == 41
    path = workspace.directory / "table.csv"
    path.write_text(path.read_text().replace("0.5,0.5,,", "0.5,0.5,1.5,"))
    result = fabneso_plus.import_runs(**options)
    assert (result["imported"], result["runs"], len(workspace.read_runs("old"))) == (1, 41, 41)


def test_solver_adds_runs_to_imported_ones(workspace):
    fabneso_plus.import_runs(a="0:1", b="0:1", runs="table.csv", name="old")
    config = RANGES + "solver: {python: 'model.py:simulate'}"
    workspace.write_files({"case/config.yml": config, "case/model.py": MODEL})
    result = fabneso_plus.pce_analysis("case", name="old", n=45, c=1)
    assert (result["runs"], result["new_runs"], result.sound) == (44, 4, True)
    assert result["outputs"].keys() == {"y"}
    assert result["outputs"]["y"]["mean"] == pytest.approx(1.5)
    assert fabneso_plus.pce_analysis("case", name="old", n=8, c=2)["new_runs"] == 8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Add NAME=LO:HI"),
        ({"aa": "0:1"}, "aa has a range, but no column"),
        ({"a": "0:1", "outputs": "yy"}, "Did you mean 'y'"),
        ({"a": "integer:0:1"}, "is not an integer"),
    ],
)
def test_invalid_table_is_rejected_before_campaign_exists(workspace, options, message):
    with pytest.raises(InputError, match=message):
        fabneso_plus.import_runs(runs="table.csv", **options)
    assert not (workspace.directory / "results").exists()
