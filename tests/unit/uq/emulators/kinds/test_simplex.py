import numpy as np
import pytest

import fabneso_plus
from fabneso_plus.errors import InputError
from fabneso_plus.uq.core.emulator import TrainingData
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.core.simulator import FunctionSimulator, Runs
from fabneso_plus.uq.emulators.kinds import simplex
from fabneso_plus.uq.sampling import designs


def build_cube(dimension):
    return ParameterSpace.parse(**{f"x{i}": "0:1" for i in range(dimension)})


def refine(space, function, run_count, batch=None):
    simulator = FunctionSimulator(space, lambda points, _: {"y": function(points)})
    none = Runs(np.zeros((0, space.dimension)), {}, np.zeros(0, dtype=bool))
    return simplex.extend_design(simulator, none, run_count, 0, batch), simulator


def fit_emulator(points, function, **options):
    values = function(points).reshape(len(points), -1)
    return simplex.fit(TrainingData(points, values), create_generator(0), **options)


def compute_error(emulator, function):
    tests = create_generator(1).random((4000, emulator.points.shape[1]))
    return np.sqrt(np.mean((emulator.predict_mean(tests)[:, 0] - function(tests)) ** 2))


def step(points):
    return 1.0 * (points @ np.linspace(1, 0.6, points.shape[1]) > 0.43 * points.shape[1])


@pytest.mark.parametrize(("dimension", "run_count"), [(1, 25), (2, 100), (3, 250)])
def test_refinement_locates_jump_without_overshoot(dimension, run_count):
    runs, _ = refine(build_cube(dimension), step, run_count)
    assert len(np.unique(runs.points, axis=0)) == run_count
    emulator = fit_emulator(runs.points, step)
    even = fit_emulator(designs.sample_sobol(run_count, dimension, create_generator(0)), step)
    assert compute_error(emulator, step) < 0.8 * compute_error(even, step)
    for item in (emulator, even):
        predicted = item.predict_mean(create_generator(2).uniform(-0.1, 1.1, (5000, dimension)))
        assert (predicted.min(), predicted.max()) == (0, 1)


def test_order_is_high_in_smooth_regions():
    def function(points):
        return np.exp(points @ [1, 2]) / 10 + 3 * step(points)

    points = refine(build_cube(2), function, 150)[0].points
    tests = create_generator(1).random((2000, 2))
    tests = tests[np.abs(tests @ [1, 0.6] - 0.86) > 0.1]
    high, low = (
        np.abs(
            fit_emulator(points, function, order=order).predict_mean(tests)[:, 0] - function(tests)
        )
        for order in (4, 1)
    )
    assert high.mean() < low.mean() / 10


def test_profile_is_interpolated_and_plane_is_exact():
    def function(points):
        return points @ [[1, 0, 0], [2, 1, 0], [3, 0, 0]]

    points, tests = designs.build_grid(build_cube(3), 4), create_generator(1).random((500, 3))
    for locations in (points, tests):
        predicted = fit_emulator(points, function).predict_mean(locations)
        np.testing.assert_allclose(predicted, function(locations), atol=1e-9)


def test_batches_have_requested_size_and_avoid_failures():
    def function(points):
        return np.where(np.hypot(*(points - [0.5, 0.6]).T) < 0.15, np.nan, step(points))

    runs, simulator = refine(build_cube(2), function, 80, batch=10)
    assert (len(runs), simulator.round_count) == (80, 7)
    assert (~runs.ok).sum() < 25


def test_emulate_task_refines_and_reports_moments(workspace):
    workspace.write_files({"m.py": "def f(a, b):\n    return {'y': float(a + b > 3.25)}"})
    result = fabneso_plus.emulate("m.py:f", a="0:1", b="2:3", emulator="simplex", n=80)
    fraction = 0.75**2 / 2
    assert result["runs"] == 80
    assert result["outputs"]["y"]["mean"] == pytest.approx(fraction, abs=0.01)
    assert result["outputs"]["y"]["std"] == pytest.approx(
        np.sqrt(fraction * (1 - fraction)), abs=0.02
    )
    assert (result.folder / "mesh_y.png").exists()


def test_more_than_five_inputs_are_rejected():
    simplex.check_input_count(5)
    with pytest.raises(InputError, match="at most 5 inputs"):
        simplex.check_input_count(6)
