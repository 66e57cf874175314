import numpy as np
import pytest
from scipy.special import erf

from fabneso_plus.uq.core.algorithm import run_algorithm
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.simulator import FunctionSimulator
from fabneso_plus.uq.design.criteria import BatchSelector
from fabneso_plus.uq.design.sequential import DesignDoubling, DesignProblem, SequentialDesign
from fabneso_plus.uq.design.transitions import compute_typical_norm, predict_transition_probability
from fabneso_plus.uq.emulators.surrogate import fit_surrogate
from fabneso_plus.uq.sampling import designs

SQUARE = ParameterSpace.parse(a="0:1", b="0:1")
POINTS = designs.sample_sobol(512, 2, np.random.default_rng(0))


def simulate_step(points):
    return erf(-4 - 6 * (2 * points - 1).sum(axis=1))


def build_simulator(function, space=SQUARE):
    return FunctionSimulator(space, lambda points, _: {"y": function(points)})


def build_problem(function, kind, seed=0):
    simulator, generator = build_simulator(function), np.random.default_rng(seed)
    return DesignProblem(
        simulator,
        simulator.evaluate_points(POINTS[:1]),
        lambda runs: fit_surrogate(SQUARE, runs, kind, 0),
        lambda _, count: simulator.evaluate_points(designs.sample_maximin(count, 2, generator)),
        lambda count, generator: designs.sample_sobol(count, 2, generator),
    )


def run_step_design(criterion, max_runs, seed=0):
    algorithm = SequentialDesign(seed, BatchSelector(criterion), 10, max_runs)
    return run_algorithm(algorithm, build_problem(simulate_step, "deep_gp", seed)).state.surrogate


@pytest.mark.parametrize("criterion", ["variance", "alc", "mice", "gradient"])
def test_batch_fills_unsampled_half_without_clustering(criterion):
    simulator = build_simulator(lambda points: np.sin(7 * points).prod(axis=1))
    runs = simulator.evaluate_points(POINTS[:64][POINTS[:64, 0] < 0.5])
    surrogate, candidates = fit_surrogate(SQUARE, runs, "gp", 0), POINTS[64:]
    batch = candidates[BatchSelector(criterion).select_batch(surrogate, candidates, 8)]
    distances = np.linalg.norm(batch[:, None] - batch, axis=2) + np.eye(8)
    assert (batch[:, 0] > 0.5).sum() >= 7
    assert distances.min() > 0.06


def test_alc_samples_step_and_outperforms_hypercube_of_twice_the_size():
    adaptive = run_step_design("alc", 42)
    points = designs.sample_latin_hypercube(84, 2, np.random.default_rng(0))
    baseline = fit_surrogate(
        SQUARE, build_simulator(simulate_step).evaluate_points(points), "gp", 0
    )
    adaptive_error, baseline_error = (
        np.std(surrogate.predict_mean(POINTS)["y"] - simulate_step(POINTS))
        for surrogate in (adaptive, baseline)
    )
    step_area = np.mean(np.abs(simulate_step(POINTS)) < 0.999)
    assert adaptive_error < baseline_error / 3
    # ALC samples the step about 1.3 times as densely as a uniform design. The tolerance is the
    # binomial standard error of that fraction, which leaves the limit above `step_area`.
    standard_error = np.sqrt(step_area * (1 - step_area) / len(adaptive.points))
    step_fraction = np.mean(np.abs(simulate_step(adaptive.points)) < 0.999)
    assert step_fraction > 1.3 * step_area - standard_error > step_area


def test_gradient_criterion_locates_step():
    probability = predict_transition_probability(run_step_design("gradient", 34), "y", POINTS)
    distances = np.abs(POINTS.sum(axis=1) - 2 / 3)
    assert probability[distances < 0.08].mean() > 0.9
    # Few runs lie on the plateaus, so some uncertainty remains there.
    assert probability[distances > 0.25].mean() < 0.1


def test_gradient_criterion_concentrates_runs_at_front():
    fractions = []
    for criterion in ("gradient", "alc"):
        algorithm = SequentialDesign(0, BatchSelector(criterion), 10, 50)
        points = run_algorithm(algorithm, build_problem(simulate_step, "gp")).state.runs.points
        # This band covers 17% of the square.
        fractions.append(np.mean(np.abs(points.sum(axis=1) - 2 / 3) < 0.125))
    assert fractions[0] > 0.36 > fractions[1]


def test_transition_uses_output_units_under_log_transform():
    space = ParameterSpace.parse(a="1:30", b="1:6")
    simulator = build_simulator(lambda points: points[:, 1] ** 2 / points[:, 0], space)
    points = space.map_from_unit_cube(POINTS)
    surrogate = fit_surrogate(space, simulator.evaluate_points(points[:24]), "gp", 0)
    a, b = points.T
    norms = np.hypot(29 * b**2 / a**2, 5 * 2 * b / a)
    assert surrogate.outputs["y"].emulator.describe()["log_inputs"] == [True, True]
    probability = predict_transition_probability(surrogate, "y", points)
    np.testing.assert_allclose(probability, norms > 3 * compute_typical_norm(norms), atol=0.01)
    assert len({*BatchSelector("gradient").select_batch(surrogate, points[24:], 4)}) == 4


@pytest.mark.parametrize(("tolerance", "expected_runs"), [(0.1, 20), (1e-15, 40)])
def test_doubling_stops_at_tolerance_or_limit(tolerance, expected_runs):
    problem = build_problem(lambda points: np.sin(3 * points).sum(axis=1), "gp")
    surrogate = run_algorithm(DesignDoubling(max_doublings=1, tolerance=tolerance), problem)
    assert len(surrogate.points) == expected_runs
