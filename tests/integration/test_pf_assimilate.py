import shutil
import signal
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray

from fabneso_plus import observe, pf_assimilate
from fabneso_plus.errors import InputError, MethodError
from fabneso_plus.io.tables import read_table
from fabneso_plus.reporting import outcome
from fabneso_plus.runner import dispatcher
from fabneso_plus.workflows.assimilation.assimilation import FILTERS
from testbed.workspace import wait_until
from tests.support.filter_models import (
    LINEAR,
    NOISE,
    OPERATOR,
    TRANSITION,
    compute_exact_posterior,
    simulate_data,
)

_, ROWS = simulate_data(LINEAR, 12)
ROWS[4], ROWS[8, 0] = np.nan, np.nan
STATE_SPACE = f"""
state_space:
  initial: {{mean: [1, -1, 0.5], std: [1, 0.5, 0.7]}}
  state_noise: {{covariance: {NOISE.tolist()}}}
  observe: {{matrix: {OPERATOR.tolist()}}}
"""
OBSERVATIONS = "observations:\n  y: {file: data.csv, noise_std: [0.7, 1.2]}\n"
VECTORISED = "solver: {python: model.py:advance, vectorised: true}"
SCALAR_FUNCTION = "solver: {python: model.py:advance}"
EXECUTABLE = "solver: {executable: step.sh, arguments: ['{{ step }}']}"
FILES = "  files: {input: in.txt, output: out.txt}\n"
MODEL = f"""
import numpy as np
def advance(state, gain=1):
    return (gain * (np.array({TRANSITION.tolist()}) @ state.T)).T
"""
SCRIPT = """#!/bin/sh
echo "$1 $(cat in.txt | tr '\\n' ' ')" >> LOG
BEFORE
awk '{x[NR]=$1} END {printf "%.17g\\n%.17g\\n%.17g\\n", .8*x[1]+.3*x[2], -.3*x[1]+.8*x[2]+.1*x[3], \
.2*x[1]+.7*x[3]}' in.txt > out.txt
"""


@pytest.fixture
def case(workspace, monkeypatch):
    """Writes the linear model's config. Plots are left to the tests that use the command."""
    monkeypatch.setattr(outcome, "save_figures", lambda *_: [])

    def write_config(
        solver=VECTORISED, rows=ROWS, model=MODEL, extra_config="", before="", space=STATE_SPACE
    ):
        lines = [",".join("" if np.isnan(v) else repr(v) for v in row) for row in rows.tolist()]
        extra_config += FILES * (solver == EXECUTABLE)
        script = SCRIPT.replace("LOG", str(workspace.directory / "log")).replace("BEFORE", before)
        files = {"step.sh": script} if solver == EXECUTABLE else {"model.py": model}
        files |= {"config.yml": solver + space + extra_config + OBSERVATIONS}
        files |= {"data.csv": "\n".join(["a,b", *lines, ""])}
        workspace.write_files({f"case/{name}": text for name, text in files.items()})
        return "case"

    return write_config


def read_series(result, name="state_avg", file="filter.h5"):
    with h5py.File(result.folder / file) as opened:
        actual = opened[name]
        return actual[:] if isinstance(actual, h5py.Dataset) else np.array([*actual.values()])


def read_log(workspace):
    path = workspace.directory / "log"
    return path.read_text().splitlines() if path.exists() else []


def test_kalman_output_is_exact_in_particleda_layout(case):
    result = pf_assimilate(case(), filter="kalman")
    means, variances, log_likelihood = compute_exact_posterior(ROWS)
    assert result["log_likelihood"] == pytest.approx(log_likelihood)
    assert read_series(result, "log_likelihood").sum() == pytest.approx(log_likelihood)
    assert read_series(result)[1:] == pytest.approx(means)
    assert read_series(result, "state_var")[1:] == pytest.approx(variances)
    assert result["ess"] == {"min": None, "median": None}
    assert "rmse" not in result.summary
    with h5py.File(result.folder / "filter.h5") as file:
        assert list(file["state_avg"]) == [f"t{step:04d}" for step in range(13)]
        assert file["state_avg/t0007"].attrs["Time index"] == 7
        assert file["state_avg/t0007"].attrs["Description"] == "Model state"


@pytest.mark.parametrize("name", ["bootstrap", "optimal", "tempered", "local"])
def test_stored_weights_match_reported_ess(case, name):
    result = pf_assimilate(case(), filter=name, particles=300)
    weights, ess = read_series(result, "weights"), read_series(result, "ess")
    assert weights.sum(axis=1) == pytest.approx(1)
    assert 1 / (weights**2).sum(axis=1) == pytest.approx(ess)
    assert result["ess"]["min"] == ess.min()


@pytest.mark.parametrize("name", FILTERS)
def test_appended_observations_resume_exactly(case, name):
    options = {"filter": name, "particles": 40}
    first = pf_assimilate(case(rows=ROWS[:7]), forecast=2, **options)
    runs_of_data = read_series(first, "runs")[:8].sum()
    resumed = pf_assimilate(case(), forecast=2, **options)
    uninterrupted = pf_assimilate(case(), forecast=2, name="uninterrupted", **options)
    assert resumed.folder == first.folder
    assert resumed["new_runs"] == uninterrupted["new_runs"] - runs_of_data
    assert resumed.summary == uninterrupted.summary | {"new_runs": resumed["new_runs"]}
    for key in ("state_avg", "state_var"):
        assert np.array_equal(read_series(resumed, key), read_series(uninterrupted, key))
    assert pf_assimilate(case(), forecast=2, **options)["new_runs"] == 0


def test_changed_data_or_model_invalidates_checkpoint(case):
    def compute_likelihood(config, **options):
        return pf_assimilate(config, filter="kalman", name="same", **options)["log_likelihood"]

    assert compute_likelihood(case()) == pytest.approx(compute_exact_posterior(ROWS)[2])
    assert compute_likelihood(case(rows=ROWS[::-1])) == pytest.approx(
        compute_exact_posterior(ROWS[::-1])[2]
    )
    assert compute_likelihood(case(), gain=0.5) == pytest.approx(
        compute_exact_posterior(ROWS, TRANSITION / 2)[2]
    )
    halved = case(model=MODEL.replace("gain *", "gain / 2 *"))
    assert compute_likelihood(halved, gain=1) == pytest.approx(
        compute_exact_posterior(ROWS, TRANSITION / 2)[2]
    )
    assert compute_likelihood(case(), gain=1, steps=5) == pytest.approx(
        compute_exact_posterior(ROWS[:5])[2]
    )


def test_edited_helper_module_is_reloaded(case, workspace):
    model = "from gains import GAIN\n" + MODEL.replace("gain *", "GAIN *")
    for gain in (1, 0.5):
        workspace.write_files({"case/gains.py": f"GAIN = {gain}"})
        result = pf_assimilate(case(model=model), filter="kalman")
        assert result["log_likelihood"] == pytest.approx(
            compute_exact_posterior(ROWS, gain * TRANSITION)[2]
        )


def test_forecast_equals_filter_without_data(case):
    result = pf_assimilate(case(), filter="kalman", forecast=3)
    means, variances, log_likelihood = compute_exact_posterior(
        np.vstack([ROWS, np.full((3, 2), np.nan)])
    )
    assert read_series(result)[1:] == pytest.approx(means)
    assert read_series(result, "state_var")[1:] == pytest.approx(variances)
    assert result["log_likelihood"] == pytest.approx(log_likelihood)


def test_solver_kinds_agree_with_one_run_per_parent(case, workspace):
    options = {"filter": "bootstrap", "particles": 12, "steps": 4}
    expected = read_series(pf_assimilate(case(), **options))
    assert read_series(pf_assimilate(case(SCALAR_FUNCTION), slots=2, **options)) == pytest.approx(
        expected
    )
    result = pf_assimilate(case(EXECUTABLE), slots=3, **options)
    assert read_series(result) == pytest.approx(expected)
    assert len(set(read_log(workspace))) == len(read_log(workspace)) == result["new_runs"]
    assert result["new_runs"] == read_series(result, "distinct")[:-1].sum() < 40
    assert not list(result.campaign.rglob("out.txt"))
    assert len(list((result.campaign / "checkpoints").rglob("*.h5"))) == 2


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_signal_mid_step_resumes_exactly(case, workspace, number):
    gate = workspace.directory / "gate"
    wait = f'[ "$(wc -l < {gate.parent}/log)" -gt 20 ] && until [ -e {gate} ]; do sleep .1; done'
    command = f"pf_assimilate:{case(EXECUTABLE, before=wait)},particles=8,steps=4,slots=1,name=x"
    with workspace.start_fabsim("localhost", command) as process:
        try:
            wait_until(lambda: len(read_log(workspace)) > 20)
            process.send_signal(number)
            process.wait()
        finally:
            gate.touch()
    resumed = pf_assimilate("case", particles=8, steps=4, name="x")
    # The solver survives SIGKILL of the driver, and is adopted. SIGTERM ends it, so it is rerun.
    assert len(read_log(workspace)) == 32 + (number == signal.SIGTERM)
    assert len(set(read_log(workspace))) == 32
    uninterrupted = pf_assimilate("case", particles=8, steps=4, name="y")
    assert np.array_equal(read_series(resumed), read_series(uninterrupted))


SLOW = """
import time
def advance(state):
    with open("LOG", "a") as log:
        print(state.tolist(), file=log)
    time.sleep(0.11)
    return 0.9 * state
"""


@pytest.mark.parametrize("solver", [EXECUTABLE, SCALAR_FUNCTION])
def test_timeout_mid_step_reuses_finished_runs(case, workspace, monkeypatch, solver):
    config = case(solver, model=SLOW.replace("LOG", str(workspace.directory / "log")))
    options = {"particles": 4, "steps": 2, "slots": 2}
    with monkeypatch.context() as patch:
        patch.setattr(dispatcher.Dispatcher, "_can_start", lambda self, _: self._started_count < 6)
        with pytest.raises(dispatcher.OutOfTimeError):
            pf_assimilate(config, name="x", **options)
    assert 4 < len(read_log(workspace)) < 8
    resumed = pf_assimilate(config, name="x", **options)
    assert len(read_log(workspace)) == len(set(read_log(workspace))) == 8
    assert np.array_equal(
        read_series(resumed), read_series(pf_assimilate(config, name="y", **options))
    )


FAILING = MODEL.replace("    return", "    assert np.all(state[..., 0] < 2), 'too big'\n    return")


@pytest.mark.parametrize("solver", [SCALAR_FUNCTION, EXECUTABLE])
def test_failure_counts_match_across_solver_kinds(case, solver):
    options = {"filter": "optimal", "particles": 30, "steps": 2}
    expected = pf_assimilate(case(model=FAILING), **options)
    fail = "awk 'NR==1 && $1>=2 {exit 3}' in.txt || exit 3"
    result = pf_assimilate(case(solver, model=FAILING, before=fail), **options)
    assert result["failed"] == expected["failed"] > 0
    assert result["log_likelihood"] == pytest.approx(expected["log_likelihood"])
    assert np.sum(read_series(result, "weights")[1] == 0) == read_series(result, "failed")[1]
    if solver == EXECUTABLE:
        assert len(list(result.campaign.glob("RUNS/*/stderr"))) == result["failed"]


def test_retry_repeats_failed_run(case, workspace):
    once = f"mkdir {workspace.directory}/tried 2>/dev/null && exit 1"
    result = pf_assimilate(case(EXECUTABLE, before=once), particles=4, steps=1, retries=1)
    # Four members, one control run and one retry.
    assert (result["failed"], len(read_log(workspace))) == (0, 6)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"model": "def advance(state):\n    return 1 / 0"}, MethodError, "step 1.*division"),
        ({"model": "def advance(state):\n    return state.T"}, InputError, r"shape \(3, 5\)"),
        ({"model": "def advance(state):\n    state += 1"}, InputError, "returned None"),
        ({"solver": EXECUTABLE, "before": "exit 0"}, MethodError, "out.txt is missing"),
        (
            {"solver": EXECUTABLE, "before": "echo 1 > out.txt; exit"},
            MethodError,
            "1 values, not 3",
        ),
    ],
)
def test_solver_errors_are_reported(case, change, error, message):
    with pytest.raises(error, match=message):
        pf_assimilate(case(**change), particles=5)


@pytest.mark.parametrize("suffix", ["npy", "h5"])
def test_executable_accepts_binary_state_files(case, workspace, suffix):
    program = {
        "npy": "import numpy; numpy.save('b.npy', 2 * numpy.load('a.npy'))",
        "h5": "import h5py; h5py.File('b.h5', 'w')['state'] = 2 * h5py.File('a.h5')['state'][:]",
    }
    workspace.write_files({"case/double": f"#!{sys.executable}\n{program[suffix]}"})
    files = f"  files: {{input: a.{suffix}, output: b.{suffix}}}\n"
    config = case(
        "solver: {executable: double, arguments: []}",
        np.array([[2.0, 2.0], [0, 0]]),
        extra_config=files,
    )
    result = pf_assimilate(config, filter="3dvar", steps=1, inflation=1e-9)
    assert read_series(result)[1] == pytest.approx(2 * LINEAR.initial_mean)


def test_stochastic_solver_gets_distinct_seeds(case):
    model = """
        import numpy as np
        def advance(state, seed, step):
            return state + step * np.array([np.random.default_rng(s).normal(size=3) for s in seed])
    """
    space = "\nstate_space:\n  initial: {mean: [0, 0, 0]}\n  observe: {indices: [0, 1]}\n"
    config = case(model=model, space=space, rows=np.array([[np.nan, np.nan], [0, np.nan]]))
    result = pf_assimilate(config, filter="bootstrap", particles=1000)
    assert read_series(result, "state_var")[1:, 2] == pytest.approx([1, 5], rel=0.25)


def test_twin_estimates_parameter_and_data_round_trips(case):
    result = pf_assimilate("lorenz63", rho="20:35", steps=40, particles=300)
    rho = result["parameters"]["rho"]
    assert result["true_parameters"] == {"rho": 28}
    assert abs(rho["mean"] - 28) < 3 * rho["std"] < 0.6
    shutil.copy(result.folder / "observations.h5", "twin.h5")
    again = pf_assimilate("lorenz63", rho="20:35", observations="twin.h5", particles=300)
    assert (again["rmse"], again["coverage"]) == (result["rmse"], result["coverage"])
    errors = read_series(result)[1:] - read_series(result, "state", "observations.h5")[1:]
    assert result["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2, axis=1)).mean())


def test_observe_output_is_valid_filter_input(case, workspace):
    directory = workspace.directory / case(extra_config="  twin: {parameters: {gain: 0.9}}\n")
    (directory / "data.csv").unlink()
    assert observe("case", steps=1)["truth"] == {"gain": 0.9}
    observed = observe("case", steps=300, gain=0.5)
    assert observed["truth"] == {"gain": 0.5}
    for name in ("data.csv", "truth.csv"):
        shutil.copy(observed.folder / name, directory)
    config = directory / "config.yml"
    config.write_text(config.read_text().replace("data.csv", "data.csv, truth: truth.csv"))
    result = pf_assimilate("case", filter="kalman", gain=0.5)
    assert result["coverage"] == pytest.approx(0.95, abs=0.025)
    assert result["misfit"] == pytest.approx(1, abs=0.1)


def test_particleda_times_are_sorted_and_contiguous(case):
    with h5py.File("data.h5", "w") as file:
        for time, row in enumerate(ROWS, 9995):
            file[f"observations/t{time:04d}"] = row
    result = pf_assimilate(case(), filter="kalman", observations="data.h5")
    assert result["log_likelihood"] == pytest.approx(compute_exact_posterior(ROWS)[2])
    with h5py.File("data.h5", "a") as file:
        del file["observations/t9999"]
    with pytest.raises(InputError, match="t9999"):
        pf_assimilate(case(), observations="data.h5")


def test_time_column_is_validated_and_dropped(case, workspace):
    workspace.write_files(
        {"good.csv": "time,a,b\n0.5,1,2\n1,,\n1.5,3,4", "bad.csv": "t,a,b\n1,1,2\n2,1,1\n3.5,3,4"}
    )
    result = pf_assimilate(case(), filter="kalman", observations="good.csv")
    rows = np.array([[1, 2], [np.nan, np.nan], [3, 4]])
    assert result["log_likelihood"] == pytest.approx(compute_exact_posterior(rows)[2])
    with pytest.raises(InputError, match="line 4: t is not evenly spaced"):
        pf_assimilate(case(), observations="bad.csv")
    workspace.write_files({"spaced.csv": "step,a,b\n1,1,2\n,,\n2,3,4\n,,\n3,5,6"})
    with pytest.raises(InputError, match="line 3: there is no step"):
        pf_assimilate(case(), observations="spaced.csv")
    workspace.write_files({"short.csv": "a,Step\n0.3,1\n0.1,2"})
    with pytest.raises(InputError, match=r"has 1 value\(s\) per step"):
        pf_assimilate(case(), observations="short.csv")


def test_rows_are_assimilated_at_their_steps(case, workspace):
    workspace.write_files({"late.csv": "step,a,b\n2,1,2\n4,3,4"})
    result = pf_assimilate(case(), filter="kalman", observations="late.csv")
    rows = np.array([[np.nan] * 2, [1, 2], [np.nan] * 2, [3, 4]])
    assert result["log_likelihood"] == pytest.approx(compute_exact_posterior(rows)[2])


def test_named_columns_match_in_any_order(case, workspace):
    workspace.write_files({"xyz.csv": "x,y,z\n1,-2,20", "zxy.csv": "Z,note,X,Y\n20,checked,1,-2"})
    first, second = (pf_assimilate("lorenz63", observations=f"{n}.csv") for n in ("xyz", "zxy"))
    assert first["log_likelihood"] == second["log_likelihood"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y\n\n1\n\n2\n\n", [np.nan, 1, np.nan, 2]),
        ('1\n""\n2\n""\n', [1, np.nan, 2, np.nan]),
        (",\n1,2\n\n,\n", [np.nan, 1, np.nan]),
    ],
)
def test_empty_rows_keep_step_indices(tmp_path, text, expected):
    (tmp_path / "y.csv").write_text(text)
    np.testing.assert_array_equal(
        read_table(tmp_path / "y.csv", by_step=True).get_column(0), expected
    )


def test_sensors_interpolate_on_periodic_grid(case):
    space = """
state_space:
  fields: [u, v]
  coordinates: {x: [0, 4, 4], y: [0, 1, 2]}
  period: [4, 0]
  initial: {mean: {u: 99, v: x + 10 * y}}
  observe: {field: v, points: [[1.25, 0.5], [3.75, 1]]}
"""
    config = case(
        model="def advance(state):\n    return state", space=space, rows=np.array([[6.25, 10.75]])
    )
    result = pf_assimilate(config, filter="kalman")
    assert result["log_likelihood"] == pytest.approx(-np.log(2 * np.pi * 0.7 * 1.2))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[0.7, 1.2]", "0", "noise_std=0 must be above 0"),
        ("[0.7, 1.2]", "[1, 1, 1]", "each of the 2 sensors"),
        ("[0.7, 1.2]", "'0.1:1'", "cannot infer"),
        ("data.csv", "none.csv", "does not exist"),
        ("file: data.csv, ", "", "needs a file"),
        ("std: [1, 0.5, 0.7]", "std: [1, 2]", "has 2 values, and the state has 3"),
        ("std: [1, 0.5, 0.7]", "std: -1", "must be 0 or more"),
        ("[[0.3, 0.1", "[[-0.3, 0.1", "negative eigenvalue"),
        ("[[0.3, 0.1, 0.0]", "[[0.3, 0.1]", "same length"),
        ("state_noise", "statenoise", "Did you mean 'state_noise'"),
        ("{matrix: [[1.0, 0.5, 0.0], [0.0, 0.0, 2.0]]}", "{indices: [0, 3]}", "3 is not among"),
        ("{matrix: [[1.0, 0.5, 0.0], [0.0, 0.0, 2.0]]}", "{indices: [0]}", "each of the 1 sens"),
        ("data.csv", "data.csv, column: a", r"1 value\(s\) per step"),
        ("{matrix: [[1.0, 0.5, 0.0], [0.0, 0.0, 2.0]]}", "{points: [0, 7]}", "lies outside"),
        ("state_space:", "state_space:\n  period: 1", "less than the span"),
        ("state_space:", "state_space:\n  dimension: 1e9", "dimension"),
        (VECTORISED, "solver: {executable: 'true', arguments: []}", "state_space.files"),
    ],
)
def test_invalid_config_is_rejected_before_runs(case, workspace, old, new, message):
    path = workspace.directory / case() / "config.yml"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        pf_assimilate("case")
    assert not (workspace.directory / "results").exists()


@pytest.mark.parametrize(
    ("config", "options", "message"),
    [
        ("driftwave", {"filter": "kalman"}, "at most 6,000 state values"),
        ("driftwave", {"particles": 10**6}, "fewer particles"),
        ("anaet", {"steps": 10**8}, "fewer steps"),
        ("anaet", {"radius": 2}, "does not apply to filter=tempered"),
        ("lorenz63", {"filter": "3dvar", "rho": "20:35"}, "cannot estimate rho"),
        ("ishigami", {}, "no state_space"),
    ],
)
def test_infeasible_request_is_rejected(workspace, config, options, message):
    with pytest.raises(InputError, match=message):
        pf_assimilate(config, **options)


def test_collapse_is_reported_and_default_filter_avoids_it(workspace):
    command = "pf_assimilate:driftwave_small,particles=24,steps=12"
    output = workspace.run_fabsim(
        "localhost", f"{command},filter=bootstrap,name=bootstrap", status=1
    )
    assert "WARNING: the filter collapsed" in output
    assert "THE FILTER COLLAPSED" in output
    assert "Try filter=local" in output
    result = pf_assimilate("driftwave_small", particles=24, steps=12)
    bootstrap = workspace.read_summary("bootstrap", "pf_assimilate")
    assert (result.sound, result["collapsed"], bootstrap["collapsed"]) == (True, False, True)
    assert result["coverage"] > 0.85 > bootstrap["coverage"]
    assert result["rmse"] < bootstrap["rmse"]
    assert {path.stem for path in result.folder.glob("*.png")} == {"sensors", "ess", "fields"}


def test_divergence_from_data_is_error(case):
    result = pf_assimilate("lorenz96", filter="enkf", particles=5, steps=120)
    assert not result.sound
    assert "DIVERGED FROM THE DATA" in result.verdict


def test_divergence_from_truth_is_error(case):
    model = "def advance(state):\n    return state"
    space = """
state_space:
  initial: {mean: [0, 0, 0], std: 1}
  observe: {indices: [0, 1]}
  twin: {steps: 20, initial: [0, 0, 9]}
"""
    config = Path(case(model=model, space=space), "config.yml")
    config.write_text(config.read_text().replace("file: data.csv, ", ""))
    result = pf_assimilate("case")
    assert result["misfit"] < 1.5
    assert not result.sound
    assert "DIVERGED FROM THE TRUTH" in result.verdict


def test_anaet_is_tracked_with_125_particles(workspace):
    result = pf_assimilate("anaet", particles=125, forecast=5)
    assert result.sound
    assert result["coverage"] > 0.85
    assert (result.folder / "state.png").exists()


def test_netcdf_output_matches_particleda_output(case):
    result = pf_assimilate("lorenz63", rho="20:35", steps=5, particles=40, forecast=2)
    with xarray.open_dataset(result.folder / "filter.nc") as data:
        assert data.state_mean.dims == ("step", "field", "point")
        assert np.array_equal(data.state_mean.sel(field="y")[:, 0], read_series(result)[:, 1])
        assert np.array_equal(data.truth[..., 0], read_series(result, "state", "observations.h5"))
        assert data.observations.notnull().all("sensor").values.tolist() == [0, *[1] * 5, 0, 0]
        mean = data.parameters.sel(step=5, parameter="rho", statistic="mean")
        assert mean == result["parameters"]["rho"]["mean"]
        assert data.log_likelihood.sum().item() == pytest.approx(result["log_likelihood"])


def test_nonlinear_model_error_names_other_filters(case):
    with pytest.raises(MethodError, match=r"not linear at step 1.*filter=extended_kalman"):
        pf_assimilate("lorenz63", filter="kalman", steps=2)
