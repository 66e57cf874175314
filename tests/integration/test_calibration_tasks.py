"""The tasks as users run them."""

import os
import signal
import warnings

import numpy as np
import pytest

import fabneso_plus
from fabneso_plus.errors import InputError
from testbed.workspace import wait_until

MODEL = """\
import numpy as np

def simulate(slope, offset):
    x = np.linspace(0, 1, 11) + 0 * slope[:, None]
    return {"y": offset[:, None] + slope[:, None] * x, "x": x, "ahead": offset + 2 * slope}

def distance(simulated, observed):
    return np.abs(simulated["y"] - observed["y"]).max()
"""
CONFIG = """\
solver: {python: "model.py:simulate", vectorised: true}
parameters: {slope: -5:5, offset: -5:5}
observations:
  y: {file: data.csv, coordinate: x, noise_std: 0.1}
"""
COORDINATES, DATA = np.array([0.05, 0.33, 0.61, 0.97]), np.array([1.13, 1.6, 2.3, 2.9])
DESIGN = np.column_stack([COORDINATES, np.ones(4)])
COVARIANCE = 0.01 * np.linalg.inv(DESIGN.T @ DESIGN)
MEAN = np.linalg.lstsq(DESIGN, DATA)[0]


@pytest.fixture
def line(workspace):
    rows = "".join(f"{x},{y}\n" for x, y in zip(COORDINATES, DATA, strict=True))
    files = {"model.py": MODEL, "config.yml": CONFIG, "data.csv": f"x,y\n{rows}0.5,\n"}
    workspace.write_files({f"line/{name}": text for name, text in files.items()})
    return workspace


def assert_exact(summary, tolerance=0.15):
    for index, name in enumerate(["slope", "offset"]):
        actual, std = summary["parameters"][name], COVARIANCE[index, index] ** 0.5
        assert actual["mean"] == pytest.approx(MEAN[index], abs=tolerance * std)
        assert actual["std"] == pytest.approx(std, rel=tolerance)
    assert summary["converged"]
    assert summary["fits_data"]


def test_posterior_opens_in_arviz_and_propagates(line):
    result = fabneso_plus.gp_calibrate("line", name="fit")
    assert_exact(result.summary)
    output_directory = line.directory / "results" / "fit" / "gp_calibrate"
    assert {"corner.png", "fit_y.png"} <= {path.name for path in output_directory.iterdir()}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import arviz

    data = arviz.from_netcdf(output_directory / "posterior.nc")
    assert float(data.posterior["slope"].mean()) == pytest.approx(
        result["parameters"]["slope"]["mean"]
    )
    np.testing.assert_array_equal(data.observed_data["y"], DATA)
    errors = data.posterior_predictive["y"] - data.predictions["y"]
    assert float(errors.std()) == pytest.approx(0.1, rel=0.1)
    slope = result["parameters"]["slope"]
    assert 0 < slope["std_error"] < slope["mean_error"] < 0.05 * slope["std"]

    ahead = fabneso_plus.ensemble("line", design=output_directory / "posterior.csv", n=1000)[
        "outputs"
    ]["ahead"]
    assert ahead["mean"] == pytest.approx(MEAN @ [2, 1], abs=0.03)
    assert ahead["std"] == pytest.approx(([2, 1] @ COVARIANCE @ [2, 1]) ** 0.5, rel=0.1)


@pytest.mark.parametrize("task", ["laplace_calibrate", "tmcmc_calibrate"])
def test_methods_match_exact_posterior(line, task):
    summary = getattr(fabneso_plus, task)("line").summary
    assert_exact(summary)
    residuals = DATA - DESIGN @ MEAN
    peak = -50 * residuals @ residuals - 2 * np.log(2 * np.pi * 0.01)
    volume = np.log(2 * np.pi * np.linalg.det(COVARIANCE) ** 0.5 / 100)
    assert summary["log_evidence"] == pytest.approx(peak + volume, abs=0.35)


def test_misfit_and_nearby_failures_are_reported(line):
    failing = MODEL.replace("offset[:, None] +", "np.where(slope > 2, np.nan, offset)[:, None] +")
    line.write_files({"line/model.py": failing, "line/config.yml": CONFIG.replace("0.1}", "0.01}")})
    result = fabneso_plus.tmcmc_calibrate("line", slope="0:4", n=60)
    assert (result["converged"], result["fits_data"], result.exit_status) == (True, False, 1)
    assert "does not fit the data" in result.verdict
    assert result["failed"] > result["failed_near_posterior"] > 0
    assert "within or beside the posterior" in result.report.read_text()


def test_tmcmc_emulator_reuses_existing_runs(line):
    fabneso_plus.ensemble("line", name="held", n=30)
    result = fabneso_plus.tmcmc_calibrate(name="held", emulator="gp", n=300)
    assert_exact(result.summary)
    assert result["new_runs"] == 0


def test_abc_accepts_custom_distance(line):
    result = fabneso_plus.abc_calibrate("line", distance="model.py:distance", n=1000)
    assert_exact(result.summary, tolerance=0.3)


def test_vbmc_exhausted_budget_fails_and_replays(line):
    first = fabneso_plus.vbmc_calibrate("line", name="short", max_runs=15)
    assert (first.sound, first["converged"], first["runs"], first["rounds"]) == (
        False,
        False,
        15,
        6,
    )
    for path in (line.directory / "results" / "short" / "checkpoints").rglob("*.h5"):
        path.unlink()
    repeated = fabneso_plus.vbmc_calibrate("line", name="short", max_runs=15)
    assert (repeated["new_runs"], repeated["parameters"]) == (0, first["parameters"])


def test_killed_calibration_resumes_identically(line):
    uninterrupted = fabneso_plus.gp_calibrate("line", name="uninterrupted", slots=1)
    process = line.start_fabsim(
        "localhost", "gp_calibrate:line,name=cut,slots=2", start_new_session=True
    )
    wait_until(lambda: any((line.directory / "results" / "cut" / "checkpoints").rglob("*.h5")))
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    resumed = fabneso_plus.gp_calibrate("line", name="cut", slots=2)
    assert resumed["new_runs"] < uninterrupted["runs"] == resumed["runs"]
    for name, statistics in uninterrupted["parameters"].items():
        assert resumed["parameters"][name] == pytest.approx(statistics)


@pytest.mark.parametrize(
    ("task", "change", "options", "message"),
    [
        ("gp", ("0.1}", "0}"), {}, "noise_std above 0"),
        ("tmcmc", (CONFIG[CONFIG.index("observations:") :], ""), {}, "no observations"),
        ("laplace", ("", ""), {"slope": "integer:0:4"}, "slope is discrete"),
        ("vbmc", ("", ""), {"max_runs": 3}, "Give at least 10"),
        ("abc", ("", ""), {"distance": "model.py:absent"}, "cannot be loaded"),
        ("abc", ("0.1}", '"loguniform:0.01:1"}'), {}, "cannot infer noise_std"),
    ],
)
def test_invalid_request_is_rejected_before_any_run(line, task, change, options, message):
    line.write_files({"line/config.yml": CONFIG.replace(*change)})
    with pytest.raises(InputError, match=message):
        getattr(fabneso_plus, f"{task}_calibrate")("line", **options)
    assert not (line.directory / "results").exists()
