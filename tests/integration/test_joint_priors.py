"""Correlation, constraints, sample priors, choices and derived parameters, through the tasks."""

import numpy as np
import pytest

import fabneso_plus
from fabneso_plus.errors import InputError

MODEL = """
    import numpy as np

    def simulate(a, b=0.0, scheme="upwind"):
        offsets = {"upwind": 0.0, "central": 3.0, "weno": 1.0}
        return {"y": a - b + np.vectorize(offsets.get)(scheme)}
"""
NORMALS = 'parameters: {a: "normal:0:1", b: "normal:0:1"}'
UNIFORMS = 'parameters: {a: "0:1", b: "0:1"}'
SCHEMES = "choice:upwind:central:weno"


@pytest.fixture(autouse=True)
def skip_figures(monkeypatch):
    monkeypatch.setattr("fabneso_plus.reporting.outcome.save_figures", lambda *_, **__: [])


def write_model(workspace, *lines):
    config = "\n".join(["solver: {python: model.py:simulate, vectorised: true}", *lines])
    workspace.write_files({"model/config.yml": config, "model/model.py": MODEL})
    return "model"


def write_correlated_samples(path):
    samples = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.95], [0.95, 1]], 2000)
    np.savetxt(path, samples, delimiter=",", header="a,b", comments="")
    return samples


def read_columns(path):
    return np.genfromtxt(path, delimiter=",", names=True, dtype=None, encoding="utf-8")


def test_ensemble_follows_copula(workspace):
    config = write_model(workspace, NORMALS, "correlation: [[a, b, 0.95]]")
    result = fabneso_plus.ensemble(config, design="sobol", n=256)
    assert result["outputs"]["y"]["std"] == pytest.approx(0.1**0.5, rel=0.03)


def test_ensemble_respects_constraint_on_derived_parameter(workspace):
    parameters = 'parameters: {b: "expression:c/2", c: "expression:2*d", a: "0:1", d: "0:1"}'
    config = write_model(workspace, parameters, 'constraints: ["a + b < 1"]')
    fabneso_plus.ensemble(config, n=200, name="study")
    runs = read_columns("results/study/runs.csv")
    assert len(runs) == 200
    assert (runs["a"] + runs["b"] < 1).all()
    np.testing.assert_allclose(runs["y"], runs["a"] - runs["d"], atol=1e-12)
    assert runs["a"].mean() == pytest.approx(1 / 3, abs=0.015)


def test_sample_prior_is_inherited_by_later_tasks(workspace):
    write_correlated_samples("samples.csv")
    fabneso_plus.ensemble(write_model(workspace), prior="samples.csv", n=30, name="study")
    result = fabneso_plus.emulate(name="study")
    assert result["new_runs"] == 0
    assert result["outputs"]["y"]["std"] == pytest.approx(0.1**0.5, rel=0.06)


def test_within_follows_shape_of_samples(workspace):
    write_correlated_samples("samples.csv")
    result = fabneso_plus.sensitivity(write_model(workspace, NORMALS), within="samples.csv", n=20)
    output = result["outputs"]["y"]
    assert output["std"] == pytest.approx(0.1**0.5, rel=0.06)
    assert output["shapley"] == pytest.approx({"a": 0.5, "b": 0.5}, abs=0.04)
    assert "sobol_first" not in output


def test_within_leaves_posterior_and_evidence_unchanged(workspace):
    draws = np.random.default_rng(0).random((10_000, 2))
    samples = draws[np.abs(draws[:, 0] - draws[:, 1]) < 0.06]
    np.savetxt("samples.csv", samples, delimiter=",", header="a,b", comments="")
    config = write_model(workspace, UNIFORMS, "observations: {y: {value: 0, noise_std: 0.02}}")
    result = fabneso_plus.gp_calibrate(config, within="samples.csv", name="study")
    assert np.abs(read_columns("results/study/runs.csv")["y"]).max() < 0.3
    assert result["parameters"]["a"]["std"] == pytest.approx(12**-0.5, rel=0.06)
    assert result["log_evidence"] == pytest.approx(0, abs=0.1)


def test_choice_has_exact_sobol_index(workspace):
    result = fabneso_plus.sensitivity(write_model(workspace), a="normal:0:1", scheme=SCHEMES, n=30)
    index = result["outputs"]["y"]["sobol_total"]["scheme"]
    assert index == pytest.approx(np.var([0, 3, 1]) / (1 + np.var([0, 3, 1])), abs=0.01)


def test_correlated_stored_runs_give_warning(workspace):
    write_correlated_samples("samples.csv")
    fabneso_plus.ensemble(write_model(workspace, NORMALS), design="samples.csv", n=30, name="study")
    assert "correlated_runs" in {
        item["code"] for item in fabneso_plus.emulate(name="study")["diagnostics"]
    }


@pytest.mark.parametrize("task", ["gp_calibrate", "laplace_calibrate"])
def test_calibration_uses_correlated_prior(workspace, task):
    observations = "observations: {y: {value: 0.5, noise_std: 0.5}}"
    config = write_model(workspace, NORMALS, "correlation: [[a, b, 0.8]]", observations)
    result = getattr(fabneso_plus, task)(config)
    # The prior has var(y) = 0.4 and cov(a, y) = 0.2. Independence would give a mean of 0.22.
    assert result["parameters"]["a"]["mean"] == pytest.approx(0.1 / 0.65, abs=0.06)
    assert result["parameters"]["a"]["std"] == pytest.approx((1 - 0.04 / 0.65) ** 0.5, rel=0.06)
    expected = -(0.25 / 0.65 + np.log(2 * np.pi * 0.65)) / 2
    assert result["log_evidence"] == pytest.approx(expected, abs=0.1)


def test_calibration_never_runs_infeasible_points(workspace):
    observations = "observations: {y: {value: 0, noise_std: 0.02}}"
    config = write_model(workspace, UNIFORMS, "constraints: [a + b < 1]", observations)
    result = fabneso_plus.gp_calibrate(config, name="study")
    runs = read_columns("results/study/runs.csv")
    assert (runs["a"] + runs["b"] < 1).all()
    assert result["parameters"]["a"]["mean"] == pytest.approx(0.25, abs=0.025)
    assert result["log_evidence"] == pytest.approx(0, abs=0.12)


def test_calibration_reports_choice_probabilities(workspace):
    config = write_model(workspace, "observations: {y: {value: 1.05, noise_std: 0.1}}")
    result = fabneso_plus.gp_calibrate(config, a="0:1", scheme=SCHEMES, name="study")
    expected = {"upwind": 0.3085, "central": 0, "weno": 0.6915}
    assert result["parameters"]["scheme"]["probabilities"] == pytest.approx(expected, abs=0.05)
    samples = read_columns("results/study/gp_calibrate/posterior.csv")
    assert set(samples["scheme"]) == {"upwind", "weno"}


def test_history_match_measures_fraction_of_constrained_prior(workspace):
    observations = "observations: {y: {value: 0, noise_std: 0.01}}"
    config = write_model(workspace, UNIFORMS, "constraints: [a + b < 0.3]", observations)
    result = fabneso_plus.history_match(config, name="study")
    samples = read_columns("results/study/history_match/nroy.csv")
    assert (samples["a"] + samples["b"] < 0.3).all()
    assert result["nroy_fraction"] == pytest.approx(1 - 0.9**2, rel=0.08)


def test_design_table_takes_words(workspace):
    workspace.write_files({"design.csv": "a,scheme\n1,weno\n2,central\n"})
    fabneso_plus.ensemble(write_model(workspace), design="design.csv", name="study")
    assert [(row["scheme"], row["y"]) for row in workspace.read_runs("study")] == [
        ("weno", "2.0"),
        ("central", "5.0"),
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{UNIFORMS}\ncorrelation: [[a, c, 0.5]]", "c is not a parameter with a range"),
        (f"{UNIFORMS}\ncorrelation: [[a, b, 1]]", "above -1 and below 1"),
        (f"{UNIFORMS}\nconstraints: [a + b]", "is not an inequality"),
        (f"{UNIFORMS}\nconstraints: [a + z < 1]", "'z' is unknown"),
        (f"{UNIFORMS}\nconstraints: [a > 2]", "fraction 0 of the prior"),
        ('parameters: {a: "0:1", b: "expression:c", c: "expression:b"}', "cycle"),
        ('parameters: {a: "0:1", b: "expression:2*z"}', "'z' is unknown"),
        (f'parameters: {{a: "expression:scheme", scheme: "{SCHEMES}"}}', "text, not a number"),
        ('parameters: {a: "choice:1"}', "two or more different values"),
    ],
)
def test_invalid_prior_is_rejected_before_any_run(workspace, line, message):
    with pytest.raises(InputError, match=message):
        fabneso_plus.ensemble(write_model(workspace, line))
    assert not (workspace.directory / "results").exists()


def test_filter_estimates_correlated_and_derived_parameters(workspace):
    config = """
        solver: {python: model.py:advance, vectorised: true}
        parameters: {a: "normal:0:1", b: "normal:0:1", drift: "expression:2*a"}
        correlation: [[a, b, 0.9]]
        state_space: {initial: {mean: [0], std: 0.01}, state_noise: {std: 0.01}}
        observations: {y: {file: y.csv, noise_std: 0.1}}
    """
    model = "def advance(state, drift, b):\n    return state + drift[:, None]\n"
    workspace.write_files({"m/config.yml": config, "m/model.py": model, "m/y.csv": "y\n2\n4\n6\n"})
    parameters = fabneso_plus.pf_assimilate("m", filter="enkf", particles=400)["parameters"]
    assert parameters["a"]["mean"] == pytest.approx(1, abs=0.05)
    # Only the prior's correlation informs b.
    assert parameters["b"]["mean"] == pytest.approx(0.9, abs=0.15)
