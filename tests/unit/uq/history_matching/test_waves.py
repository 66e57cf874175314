from dataclasses import replace

import numpy as np
import pytest

from fabneso_plus.uq.core.algorithm import run_algorithm
from fabneso_plus.uq.core.diagnostics import has_errors
from fabneso_plus.uq.core.observations import Observations, ObservedOutput
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.simulator import FunctionSimulator, Runs
from fabneso_plus.uq.history_matching.constraints import ConstraintBuilder
from fabneso_plus.uq.history_matching.projections import Projections
from fabneso_plus.uq.history_matching.waves import HistoryMatching
from testbed.matching_problems import REFERENCE_CASES, build_match_problem

UNIT_SQUARE = ParameterSpace.parse(a="0:1", b="0:1")


def run_waves(simulator, observations, wave_size=20, max_waves=8, **fields):
    algorithm = HistoryMatching(0, (wave_size,) * max_waves, **fields)
    return run_algorithm(algorithm, build_match_problem(simulator, observations))


def run_on_square(function, *observed, **options):
    simulator = FunctionSimulator(UNIT_SQUARE, lambda points, _: function(*points.T))
    return run_waves(simulator, Observations(observed), **options)


@pytest.mark.parametrize(
    ("case", "max_ratio"), [(REFERENCE_CASES[0], 1.12), (REFERENCE_CASES[1], 1.25)]
)
def test_nroy_space_matches_reference(case, max_ratio):
    state = run_waves(case.build_simulator(), case.build_observations(), 10 * case.dimension).state
    expected, wave = case.draw_true_samples(np.random.default_rng(0), 4000), state.waves[-1]
    assert state.stop_reason == "converged"
    # The space contains the true set, so only Monte Carlo error can make it appear smaller.
    assert 1 - 3 * wave.relative_error < wave.volume / case.volume < max_ratio
    assert wave.relative_error < 0.02
    assert state.model.is_nroy(expected).mean() >= 0.995
    assert state.model.is_nroy(state.nroy_samples).all()
    stds = expected.std(axis=0)
    assert np.abs((state.nroy_samples.mean(axis=0) - expected.mean(axis=0)) / stds).max() < 0.08
    np.testing.assert_allclose(state.nroy_samples.std(axis=0), stds, rtol=0.08)


def test_second_wave_covers_both_disconnected_regions():
    result = run_on_square(lambda a, b: {"y": (a - 0.5) ** 2}, ObservedOutput("y", [0.16], 0.005))
    second_wave = result.state.runs.points[20:40, 0]
    assert (np.abs(np.abs(second_wave - 0.5) - 0.4) < 0.03).all()
    assert 7 <= (second_wave > 0.5).sum() <= 13


def test_volume_of_1e_minus_8_is_estimated():
    observed = [ObservedOutput(name, [0.6], 1e-4 / 6) for name in "yz"]
    state = run_on_square(lambda a, b: {"y": a + np.sin(b) / 4, "z": b}, *observed).state
    assert state.waves[-1].volume / 1e-8 == pytest.approx(1, rel=0.05)


@pytest.mark.parametrize(("nth", "expected"), [(1, 0.04), (2, 0.36)])
def test_interval_volume_under_nth_maximum(nth, expected):
    observed = [ObservedOutput(name, [0.5], half_width=0.1) for name in "yz"]
    wave = run_on_square(lambda a, b: {"y": a, "z": b}, *observed, nth=nth).state.waves[-1]
    assert abs(wave.volume / expected - 1) < 3 * wave.relative_error < 0.045


def test_optical_depth_of_integer_parameter():
    space = ParameterSpace.parse(m="integer:1:5", a="0:1")
    simulator = FunctionSimulator(space, lambda points, _: {"y": points.prod(axis=1)})
    observations = Observations((ObservedOutput("y", [0.5], half_width=0.25),))
    projections = Projections(run_waves(simulator, observations).state)
    np.testing.assert_allclose(projections.compute_edges(0), np.arange(6) + 0.5)
    depth = projections.compute_optical_depth([0])
    np.testing.assert_allclose(depth, 0.5 / np.arange(1, 6), atol=0.025)


def test_empty_space_reports_reconciling_discrepancy():
    def simulate(a, b):
        return {"y": np.sin(3 * a), "z": b}

    reachable, unreachable = ObservedOutput("z", [0.3], 0.01), ObservedOutput("y", [2.0], 0.05)
    result = run_on_square(simulate, reachable, unreachable)
    (mismatch,), state = result.mismatches, result.state
    assert (state.stop_reason, len(state.nroy_samples), mismatch.output) == ("empty", 0, "y")
    assert not has_errors(result.diagnostics)
    assert mismatch.implausibility == pytest.approx(20, rel=0.02)
    assert mismatch.discrepancy_std == pytest.approx(np.sqrt((1.1 / 3) ** 2 - 0.05**2), rel=0.01)
    reconciled = replace(unreachable, discrepancy_std=mismatch.discrepancy_std)
    assert run_on_square(simulate, reachable, reconciled).state.waves[-1].volume > 0


def test_empty_space_at_wave_limit_is_an_error():
    result = run_on_square(lambda a, b: {"y": a + b}, ObservedOutput("y", [3.0], 0.1), max_waves=1)
    assert result.state.stop_reason == "wave_limit"
    assert [(item.code, item.severity) for item in result.diagnostics] == [
        ("nroy_unconfirmed", "error")
    ]


def test_revalidation_restores_wrongly_excluded_point():
    observed = ObservedOutput("y", [0.5], 0.01)
    model = run_on_square(lambda a, b: {"y": np.sin(a + b)}, observed, max_waves=1).state.model
    runs = Runs(np.array([[0.6, 0.7]]), {"y": np.array([0.5])}, np.ones(1, dtype=bool))
    assert not model.is_nroy(runs.points)[0]
    assert ConstraintBuilder().revalidate_constraints(model, runs).is_nroy(runs.points)[0]


def test_peak_missed_by_first_wave_is_recovered():
    space = ParameterSpace.parse(**dict.fromkeys("abcd", "0:1"))
    weights = np.array([1, 0.7, 0.5, 0.3])
    simulator = FunctionSimulator(space, lambda points, _: {"y": (1 + points @ weights) ** -5})
    state = run_waves(simulator, Observations((ObservedOutput("y", [0.3], 0.01),)), 40).state
    solutions = np.random.default_rng(0).dirichlet(np.ones(4), 500) / weights * (0.3**-0.2 - 1)
    assert state.model.is_nroy(solutions).mean() >= 0.99


def test_later_waves_avoid_failure_region():
    def simulate(a, b):
        return {"y": np.where(a > 0.7, np.nan, np.sin(9 * a) + b)}

    state = run_on_square(simulate, ObservedOutput("y", [0.5], 0.02)).state
    assert state.stop_reason == "converged"
    assert state.runs.ok[20:].mean() > 0.75


def test_noisy_solver_stops_when_volume_stalls():
    generator = np.random.default_rng(0)

    def simulate(a, b):
        return {"y": a + generator.normal(0, 0.02, len(a))}

    state = run_on_square(simulate, ObservedOutput("y", [0.5], 0.002), max_waves=12).state
    assert state.stop_reason == "not_shrinking"
    assert state.model.is_nroy(np.array([[0.46, 0.5], [0.54, 0.5]])).all()


def test_log_transform_resolves_a_narrow_peak():
    def simulate(a, b):
        return {"y": np.exp(-((a - 0.6) ** 2 + (b - 0.3) ** 2) / 0.0005)}

    state = run_on_square(simulate, ObservedOutput("y", [1.0], half_width=0.5)).state
    expected = np.pi * 0.0005 * np.log(2)
    assert 0.9 < state.waves[-1].volume / expected < 1.4
    assert state.model.constraints[0].label == "gp, log"


def test_stalled_space_of_deterministic_solver_is_an_error():
    def simulate(a, b):
        return {"y": a + 0.2 * np.sin(3000 * b)}

    observed, builder = ObservedOutput("y", [0.5], 0.002), ConstraintBuilder(selector=None)
    result = run_on_square(simulate, observed, max_waves=4, builder=builder)
    assert (result.diagnostics[0].code, result.diagnostics[0].severity) == ("nroy_stalled", "error")


def test_many_scalars_share_one_emulator():
    slopes = np.linspace(0.5, 1, 15)

    def simulate(a, b):
        return {f"y{index}": slope * a + 0 * b for index, slope in enumerate(slopes)}

    observed = [ObservedOutput(f"y{i}", [s / 2], half_width=0.05) for i, s in enumerate(slopes)]
    state = run_on_square(simulate, *observed).state
    assert {constraint.label for constraint in state.model.constraints} == {"gp, shared"}
    assert state.waves[-1].volume == pytest.approx(0.1, rel=0.05)
