import csv

import numpy as np
import pytest

from fabneso_plus import ensemble, pce_analysis
from fabneso_plus.campaign.records import load_record
from fabneso_plus.errors import InputError, MethodError
from fabneso_plus.reporting.pce import report


@pytest.fixture
def model(workspace, monkeypatch):
    """Writes a config of a and b on [0, 1] that returns an expression. Plots are left out."""
    monkeypatch.setattr(report, "build_output_figures", lambda *_: [])

    def write(returned, names="ab"):
        ranges = ", ".join(f"{name}: '0:1'" for name in names)
        workspace.write_files(
            {
                "m/config.yml": f"solver: {{python: 'm.py:f'}}\nparameters: {{{ranges}}}",
                "m/m.py": f"import math\ndef f({', '.join(names)}):\n    return {returned}",
            }
        )
        return "m"

    return write


def read_report(result):
    return result.report.read_text(encoding="utf-8")


def test_command_finds_ishigami_indices_and_reuses_runs(workspace):
    printed = workspace.run_fabsim("localhost", "pce_analysis:ishigami,name=i")
    summary = workspace.read_summary("i", "pce_analysis")
    y = summary["outputs"]["y"]
    assert summary["runs"] <= 60
    assert y["validation_error"] <= 1e-3
    assert y["sobol_total"] == pytest.approx({"x1": 0.5576, "x2": 0.4424, "x3": 0.2437}, abs=0.01)
    assert y["sobol_second"]["x1"]["x3"] == pytest.approx(0.2437, abs=0.01)
    assert "y depends most on x1" in printed
    assert "within the threshold 2" in printed
    directory = workspace.directory / "results/i/pce_analysis"
    assert {"y.png", "convergence.png", "sobol.csv"} <= {file.name for file in directory.iterdir()}
    saved = load_record(directory / "expansions.h5")["y"]
    assert saved(np.array([[0, np.pi / 2, 0]])).item() == pytest.approx(7, abs=0.1)
    assert pce_analysis("ishigami", name="i").summary == summary | {"new_runs": 0}


def test_statistics_keep_output_shapes(workspace):
    source = "def f(a, b):\n    return {'v': [a, b, 1], 's': a + 2 * b, 'm': [[a, b], [b, 0]]}"
    workspace.write_files({"m.py": source})
    result = pce_analysis("m.py:f", a="0:1", b="0:1", n=12)
    outputs = result["outputs"]
    assert outputs["s"]["sobol_first"] == pytest.approx({"a": 0.2, "b": 0.8})
    assert outputs["v"]["sobol_first"]["a"] == pytest.approx([1, 0, None], abs=1e-9)
    np.testing.assert_allclose(outputs["m"]["q95"], [[0.95, 0.95], [0.95, 0]], atol=1e-3)
    with (result.folder / "statistics.csv").open() as file:
        rows = {(row["output"], row["index"]): row for row in csv.DictReader(file)}
    assert float(rows["m", "1 0"]["sobol_total.b"]) == pytest.approx(1)
    assert (result.folder / "sobol_m.png").exists()


def test_larger_n_reuses_runs(model):
    config = model("{'y': math.exp(a * b)}")
    counts = [pce_analysis(config, n=n).summary for n in (21, 30)]
    assert [(summary["runs"], summary["new_runs"], summary["rounds"]) for summary in counts] == [
        (21, 21, 1),
        (30, 9, 1),
    ]


def test_existing_runs_are_extended_only_for_tolerance(model):
    ensemble(model("{'y': math.exp(a * b)}"), name="e", design="lhs", n=17)
    for method in ("sparse", "regression"):
        reused = pce_analysis(name="e", method=method)
        assert (reused["runs"], reused["new_runs"]) == (17, 0)
        assert reused["outputs"]["y"]["mean"] == pytest.approx(1.3179, abs=0.01)
    finer = pce_analysis(name="e", tolerance=1e-8)
    assert finer["new_runs"] == finer["runs"] - 17 > 0
    assert finer["outputs"]["y"]["validation_error"] <= 1e-8


@pytest.mark.parametrize("design", ["quadrature", "sparse_grid"])
def test_existing_grid_is_detected(model, design):
    design_result = ensemble(model("{'y': a + 2 * b}"), name="e", design=design, polynomial_order=2)
    result = pce_analysis(name="e", method="projection")
    assert (result["runs"], result["new_runs"], result["polynomial_order"]) == (
        design_result["runs"],
        0,
        2,
    )
    assert result.sound
    assert result["outputs"]["y"]["std"] == pytest.approx(np.sqrt(5 / 12))


def test_projection_with_failed_node_falls_back_to_sparse(model):
    config = model("{'y': math.nan if a == b == 0.5 else a + 2 * b}")
    result = pce_analysis(config, method="projection")
    assert (result["method"], result["failed"], result.sound) == ("sparse", 1, True)
    assert result["outputs"]["y"]["sobol_first"] == pytest.approx({"a": 0.2, "b": 0.8})
    assert "switched to sparse regression" in read_report(result)


def test_unsampled_range_is_unsound(model):
    result = pce_analysis(model("{'y': a + b + math.sqrt(0.4 - a) * 0}"), n=30)
    assert not result.sound
    assert "extrapolation" in result.verdict


def test_oblique_failure_region_is_unsound(model):
    result = pce_analysis(model("{'y': a + b + math.sqrt(1 - a - b) * 0}"), n=60)
    assert not result.sound
    assert "fails in one region" in result.verdict


def test_one_at_a_time_scans_are_unsound_until_extended(model):
    config = model("{'y': a + b + 5 * (a - 0.25) * (b - 0.25)}")
    ensemble(config, name="e", design="grid", a="0:1:9", b=0.25)
    ensemble(config, name="e", design="grid", a=0.25, b="0:1:9")
    scans = pce_analysis(config, name="e", a="0:1", b="0:1")
    assert (scans["runs"], scans.sound) == (17, False)
    assert "n=35" in scans.verdict
    extended = pce_analysis(config, name="e", a="0:1", b="0:1", n=35)
    assert extended.sound
    fraction = 25 / 144 / (25 / 144 + 2 * 2.25**2 / 12)
    assert extended["outputs"]["y"]["sobol_second"]["a"]["b"] == pytest.approx(fraction, abs=1e-3)


def test_all_runs_failing_raises_with_reason(model):
    with pytest.raises(MethodError, match="ZeroDivisionError"):
        pce_analysis(model("{'y': 1 / 0}"))


def test_jump_is_unsound_and_suggests_simplex(model):
    result = pce_analysis(model("{'y': float(a + 0.7 * b > 0.9)}"))
    assert (result.exit_status, result["trusted"]) == (1, False)
    assert result["runs"] < 500
    assert "above the threshold" in result.verdict
    assert "emulator=simplex" in result.verdict


def test_high_dimension_suggests_active_subspace(model):
    names = [f"x{i}" for i in range(30)]
    result = pce_analysis(model(f"{{'y': math.sin({'+'.join(names)})}}", names), n=40)
    assert not result.sound
    assert "emulator=active_subspace" in result.verdict


def test_unmet_tolerance_is_unsound(model):
    result = pce_analysis(model("{'y': abs(a - 0.3) + b}"), tolerance=1e-9, n=40)
    assert (result["runs"], result.sound) == (40, False)
    assert "above tolerance=1e-09" in result.verdict


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "projection", "n": 30}, "polynomial_order"),
        ({"design": "sparse_grid"}, "method=projection"),
        ({"method": "regression", "polynomial_order": 4, "n": 30}, "35 terms"),
        ({"method": "regression", "polynomial_order": 40}, "5,000"),
        ({"tolerance": 0}, "tolerance"),
    ],
)
def test_invalid_options_are_rejected_before_any_run(workspace, options, message):
    with pytest.raises(InputError, match=message):
        pce_analysis("ishigami", **options)
    assert not list(workspace.directory.glob("results/*/runs.csv"))
