import numpy as np
import pytest
from scipy.linalg import subspace_angles

import fabneso_plus
from fabneso_plus.campaign.records import load_record, save_record
from fabneso_plus.uq.core.emulator import TrainingData
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.emulators.registry import resolve_fit_function
from fabneso_plus.uq.emulators.subspace.directions import estimate_kernel_directions
from fabneso_plus.uq.sensitivity.derivatives import estimate_derivative_indices

KINDS = ["active_subspace", "deep_active_subspace"]


def fit_emulator(kind, points, values):
    training = TrainingData(points, values.reshape(len(points), -1))
    return resolve_fit_function(kind, points.shape[1])(training, create_generator(0))


def compute_angle(emulator, directions):
    return np.degrees(
        subspace_angles(np.transpose(emulator.describe()["directions"]), directions).max()
    )


@pytest.mark.parametrize("kind", KINDS)
def test_noisy_ridge_of_103_inputs_is_found(kind, tmp_path):
    weights = (-0.75) ** create_generator(1).permutation(103)
    points, tests = create_generator(2).random((2, 500, 103))
    values = np.exp((points - 0.5) @ weights) + create_generator(3).normal(0, 0.05, 500)
    save_record(tmp_path / "saved.h5", fit_emulator(kind, points, values))
    emulator, truth = load_record(tmp_path / "saved.h5"), np.exp((tests - 0.5) @ weights)
    assert emulator.describe()["dimension"] == 1
    assert compute_angle(emulator, weights[:, None]) < 5
    assert np.std(emulator.predict_mean(tests)[:, 0] - truth) < 0.08 * truth.std()
    indices, exact = (
        estimate_derivative_indices(emulator, tests)[:, 0],
        np.mean(truth**2) * weights**2,
    )
    assert np.array_equal(np.argsort(-indices)[:5], np.argsort(-exact)[:5])
    np.testing.assert_allclose(indices, exact, rtol=0.25, atol=0.01)


@pytest.mark.parametrize("kind", KINDS)
def test_quadratic_second_direction_is_found(kind):
    directions = np.linalg.qr(create_generator(1).normal(size=(15, 2)))[0]
    points = create_generator(2).random((200, 15))
    first, second = ((points - 0.5) @ directions).T
    emulator = fit_emulator(
        kind, points, first + 2 * second**2 + create_generator(3).normal(0, 0.02, 200)
    )
    actual = np.array(emulator.describe()["directions"])
    np.testing.assert_allclose(actual @ actual.T, np.eye(2), atol=1e-12)
    assert compute_angle(emulator, directions) < 6
    assert (
        fit_emulator(f"{kind}:dimension=1", points, first + 2 * second**2).describe()["dimension"]
        == 1
    )


def test_kernel_estimate_aligns_with_ridge():
    points, weights = create_generator(0).normal(size=(300, 10)), np.arange(10) / np.sqrt(285)
    eigenvalues, directions = estimate_kernel_directions(points, np.tanh(points @ weights))
    assert abs(directions[:, 0] @ weights) > 0.98
    assert eigenvalues[1] < 0.2 * eigenvalues[0]


@pytest.mark.parametrize("kind", ["active_subspace", "gp", "simplex"])
def test_derivative_indices_of_profile_and_constant(kind):
    slopes = np.array([[1, 2, 0, 0, 1, 3], [0, 1, 0, 2, 1, 0]])
    corners = [[0, 0], [0, 1], [1, 0], [1, 1]]
    points, tests = (
        np.vstack([corners, create_generator(0).random((40, 2))]),
        create_generator(1).random((4000, 2)),
    )
    indices = estimate_derivative_indices(fit_emulator(kind, points, points @ slopes), tests)
    np.testing.assert_allclose(indices, slopes**2, rtol=0.05, atol=1e-3)
    assert not estimate_derivative_indices(fit_emulator(kind, points, np.ones(44)), tests).any()


def test_derivative_indices_fall_back_to_gp_without_subspace(workspace):
    model = "def f(**x):\n    return {'y': sum((x[f'x{i}'] - 0.5) ** 2 for i in range(8))}"
    workspace.write_files({"m.py": model})
    ranges = {f"x{index}": "0:1" for index in range(21)}
    result = fabneso_plus.sensitivity("m.py:f", method="derivative", n=160, **ranges)
    indices = list(result["outputs"]["y"]["derivative_index"].values())
    assert result["emulator"] == "gp"
    assert indices == pytest.approx([1 / 3] * 8 + [0] * 13, abs=0.04)


def test_derivative_indices_pass_through_log_transform():
    points, tests = create_generator(0).random((20, 2)), create_generator(1).random((500, 2))
    values = (1 + 9 * points[:, :1]) ** -1.5 * np.exp(points[:, 1:])
    emulator = resolve_fit_function("gp", 2)(
        TrainingData(points, values, input_range_ratios=np.array([10.0, 1.0])), create_generator(0)
    )
    exact = (1 + 9 * tests[:, :1]) ** -1.5 * np.exp(tests[:, 1:])
    slopes = np.hstack([-13.5 * exact / (1 + 9 * tests[:, :1]), exact])
    expected = np.mean(slopes**2, axis=0) * 12 * tests.var(axis=0)
    np.testing.assert_allclose(
        estimate_derivative_indices(emulator, tests)[:, 0], expected, rtol=1e-3
    )


@pytest.mark.parametrize("kind", KINDS)
def test_sensitivity_ranking_is_unit_invariant(workspace, kind):
    workspace.write_files({"m.py": "def f(a, b, c):\n    return {'y': a + 2e-6 * b + 0 * c}"})
    ranges = {"a": "0:1", "b": "0:1e6", "c": "normal:0:1"}
    result = fabneso_plus.sensitivity("m.py:f", method="derivative", emulator=kind, n=30, **ranges)
    indices = result["outputs"]["y"]["derivative_index"]
    assert indices == pytest.approx({"a": 1, "b": 4, "c": 0}, abs=0.05)
    assert {"eigenvalues_y.png", "direction_y.png"} <= {
        file.name for file in result.folder.iterdir()
    }
