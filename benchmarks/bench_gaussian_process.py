"""Gaussian-process emulators

Latin hypercubes of two functions of 8 inputs, the borehole and the robot arm. Each library fits
and then predicts the mean and variance at 2,500 points; ours includes choosing the kernel and
cross-validation. scikit-learn (one start) and dgpsi (already compiled) use a Matern 5/2 kernel
with a length scale for array input. Errors are relative to the output's standard deviation.
"""

import warnings
from collections.abc import Iterator

import numpy as np

from benchmarks.harness import Row, call_peer, measure_time
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.emulator import Prediction
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.simulator import Runs
from fabneso_plus.uq.emulators.surrogate import fit_surrogate
from fabneso_plus.uq.sampling.designs import sample_latin_hypercube
from testbed.peers import create_peer_environment

SPACE = ParameterSpace.parse(**{f"x{index}": "0:1" for index in range(8)})


def borehole(unit: FloatArray) -> FloatArray:
    low = np.array([0.05, 100, 63070, 990, 63.1, 700, 1120, 9855])
    high = np.array([0.15, 50000, 115600, 1110, 116, 820, 1680, 12045])
    well_radius, influence_radius, upper, upper_head, lower, lower_head, length, conductivity = (
        low + unit * (high - low)
    ).T
    ratio = np.log(influence_radius / well_radius)
    resistance = 1 + 2 * length * upper / (ratio * well_radius**2 * conductivity) + upper / lower
    return 2 * np.pi * upper * (upper_head - lower_head) / (ratio * resistance)


def robot_arm(unit: FloatArray) -> FloatArray:
    angles = np.cumsum(2 * np.pi * unit[:, :4], axis=1)
    return np.abs((unit[:, 4:] * np.exp(1j * angles)).sum(axis=1))


def predict_with_surrogate(points: FloatArray, values: FloatArray, test: FloatArray) -> Prediction:
    runs = Runs(points, {"y": values}, np.ones(len(points), dtype=bool))
    return fit_surrogate(SPACE, runs, "gp", seed=0).predict(test)["y"]


def predict_with_scikit_learn(
    points: FloatArray, values: FloatArray, test: FloatArray
) -> FloatArray:
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import ConstantKernel, Matern

    kernel = ConstantKernel() * Matern(np.ones(8), (0.01, 1e4), nu=2.5)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = GaussianProcessRegressor(kernel, alpha=1e-8, normalize_y=True).fit(points, values)
        return model.predict(test, return_std=True)[0]


def measure() -> Iterator[Row]:
    generator = np.random.default_rng(11)
    test = generator.random((2500, 8))
    python = create_peer_environment("dgpsi", ["dgpsi==2.6.0"])
    for function, run_count in (
        (borehole, 400),
        (robot_arm, 400),
        (borehole, 1000),
        (robot_arm, 2000),
    ):
        points = sample_latin_hypercube(run_count, 8, generator)
        case, truth = (points, function(points), test), function(test)
        (dgpsi,) = call_peer(python, "dgpsi_plain.py", [[array.tolist() for array in case]])
        peer_seconds, peer_mean = measure_time(lambda case=case: predict_with_scikit_learn(*case))
        seconds, (mean, variance) = measure_time(lambda case=case: predict_with_surrogate(*case))
        error, peer_error, dgpsi_error = (
            np.sqrt(np.mean((array - truth) ** 2)) / truth.std()
            for array in (mean, peer_mean, dgpsi["mean"])
        )
        coverage = np.mean((mean - truth) ** 2 <= 1.96**2 * variance)
        name, speedup = (
            f"{function.__name__}, {run_count} runs",
            min(peer_seconds, dgpsi["seconds"]) / seconds,
        )
        peers = f"scikit-learn {peer_seconds:.1f} s, dgpsi {dgpsi['seconds']:.1f} s"
        yield Row(f"{name}: time", peers, f"{seconds:.2f} s ({speedup:.1f}x)", "2x", speedup >= 2)
        peers = f"scikit-learn {peer_error:.2g}, dgpsi {dgpsi_error:.2g}"
        yield Row(f"{name}: error", peers, f"{error:.2g}", "scikit-learn's", error <= peer_error)
        is_met = 0.9 <= coverage <= 0.99
        yield Row(f"{name}: 95% intervals cover", "", f"{coverage:.1%}", "90-99%", is_met)
