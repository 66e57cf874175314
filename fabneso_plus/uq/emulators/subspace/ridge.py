"""Emulators that see the inputs only along the directions of an active subspace."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fabneso_plus.errors import InputError, MethodError
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.emulator import Emulator, Prediction, TrainingData
from fabneso_plus.uq.emulators.component_emulator import ComponentEmulator, fit_component_emulator
from fabneso_plus.uq.emulators.subspace.directions import (
    estimate_kernel_directions,
    estimate_linear_direction,
)
from fabneso_plus.uq.emulators.subspace.network import Network
from fabneso_plus.uq.emulators.subspace.search import SubspaceSearch
from fabneso_plus.uq.gp.fitting import fit_gp
from fabneso_plus.uq.gp.process import GaussianProcess

MAX_INPUTS = 500
MIN_RUNS, MAX_RUNS = 20, 10_000
# Each of a profile's leading components gets a subspace of its own.
_COMPONENT_EDGES = range(7)


@dataclass(frozen=True)
class NetworkEmulator(Emulator):
    """The layers of a network after its first, and the variance of what they miss."""

    network: Network
    variance: float

    def predict(self, points: FloatArray) -> Prediction:
        mean = self.network(points)[:, None]
        return Prediction(mean, np.full_like(mean, self.variance))

    def predict_mean_gradients(self, points: FloatArray) -> FloatArray:
        directions = self.network.directions
        return (self.network.compute_slopes(points @ directions) @ directions.T)[:, :, None]


@dataclass(frozen=True)
class RidgeEmulator(Emulator):
    """One value as a function of a few orthonormal combinations of the inputs.

    Attributes:
        directions: Shape (inputs, directions), the most active first.
        eigenvalues: The mean squared slope along each direction.
        errors: The held-out error with one direction, two and so on, over the value's deviation.
        link: An emulator of the value from `project_points(points)`.
        kernel_eigenvalues: The whole spectrum of the kernel estimate, if one was made.
    """

    centre: FloatArray
    directions: FloatArray
    eigenvalues: FloatArray
    errors: FloatArray
    link: GaussianProcess | NetworkEmulator
    kernel_eigenvalues: FloatArray | None = None

    def project_points(self, points: FloatArray) -> FloatArray:
        return (points - self.centre) @ self.directions

    def predict(self, points: FloatArray) -> Prediction:
        return self.link.predict(self.project_points(points))

    def predict_mean(self, points: FloatArray) -> FloatArray:
        return self.link.predict_mean(self.project_points(points))

    def predict_mean_gradients(self, points: FloatArray) -> FloatArray:
        return self.directions @ self.link.predict_mean_gradients(self.project_points(points))

    def describe(self) -> dict[str, Any]:
        return {
            "dimension": len(self.eigenvalues),
            "eigenvalues": self.eigenvalues.tolist(),
            "directions": self.directions.T.tolist(),
        }


def validate_size(kind: str, input_count: int = 1, run_count: int = MIN_RUNS) -> None:
    if input_count > MAX_INPUTS:
        raise InputError(f"emulator={kind} takes at most {MAX_INPUTS} inputs, not {input_count}.")
    if not MIN_RUNS <= run_count <= MAX_RUNS:
        raise InputError(
            f"emulator={kind} takes {MIN_RUNS} to {MAX_RUNS:,} runs, not {run_count:,}. Change n=."
        )


def fit_ridges(
    training: TrainingData,
    generator: np.random.Generator,
    dimension: int | None,
    fit_ridge: Callable[..., RidgeEmulator],
) -> ComponentEmulator:
    points = training.points
    if len(points) < MIN_RUNS / 2:
        raise MethodError(f"Only {len(points)} runs succeeded, too few for an active subspace.")
    return fit_component_emulator(
        training.values,
        lambda scores: fit_ridge(points, scores[:, 0], generator, dimension),
        _COMPONENT_EDGES,
    )


def fit_kernel_ridge(
    points: FloatArray,
    values: FloatArray,
    generator: np.random.Generator,
    dimension: int | None,
    max_tuning_runs: int = 300,
) -> RidgeEmulator:
    """Refine the kernel estimate's directions, and fit a Gaussian process along them.

    In so few dimensions, `max_tuning_runs` runs determine the length scales.
    """
    ridge = fit_network_ridge(
        points,
        values,
        generator,
        dimension,
        lambda *runs: estimate_kernel_directions(*runs)[1][:, 0],
    )
    reduced = ridge.project_points(points)
    rows = generator.permutation(len(points))[:max_tuning_runs]
    process = fit_gp(reduced[rows], values[rows], generator, kernel="matern52", start_count=2)
    link = replace(process, points=reduced, values=values[:, None])
    spectrum = estimate_kernel_directions(points - ridge.centre, values)[0]
    return replace(ridge, link=link, kernel_eigenvalues=spectrum)


def fit_network_ridge(
    points: FloatArray,
    values: FloatArray,
    generator: np.random.Generator,
    dimension: int | None,
    propose_direction: Callable[[FloatArray, FloatArray], FloatArray] = estimate_linear_direction,
) -> RidgeEmulator:
    """Fit a network to standardised values, (runs,), at (runs, inputs) points."""
    centre = points.mean(axis=0)
    # One scale for all inputs keeps the directions orthonormal in the caller's coordinates.
    scale = np.std(points - centre)
    standard = (points - centre) / scale
    network, errors = SubspaceSearch(propose_direction, dimension).find_network(
        standard, values, generator
    )
    slopes = network.compute_slopes(standard @ network.directions) / scale
    eigenvalues, rotation = (
        item[..., ::-1] for item in np.linalg.eigh(slopes.T @ slopes / len(slopes))
    )
    directions = network.directions @ rotation
    signs = np.sign(directions[np.abs(directions).argmax(axis=0), np.arange(len(rotation))])
    rest = replace(network, directions=(rotation * signs).T / scale)
    link = NetworkEmulator(rest, float(errors[len(rotation) - 1]))
    return RidgeEmulator(centre, directions * signs, eigenvalues.clip(0), np.sqrt(errors), link)
