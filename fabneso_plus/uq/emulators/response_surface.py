"""A Gaussian process for each of a few scalar responses, for methods that choose their own runs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fabneso_plus.errors import MethodError
from fabneso_plus.uq.core.arrays import BoolArray, FloatArray, IntArray
from fabneso_plus.uq.core.emulator import MIN_TRAINING_RUNS, Prediction
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.simulator import Runs
from fabneso_plus.uq.gp.fitting import fit_gp
from fabneso_plus.uq.gp.process import GaussianProcess
from fabneso_plus.uq.sampling.failure_region import FailureRegion, FailureRegionModel

# The key of `Runs.outputs` that holds the responses, shape (runs, responses).
RESPONSES = "responses"


class ResponseProblem(NamedTuple):
    """`evaluate_responses` maps points and their replica numbers to runs with `RESPONSES`."""

    space: ParameterSpace
    evaluate_responses: Callable[[FloatArray, IntArray | None], Runs]
    existing_runs: Runs
    is_stochastic: bool = False

    def extend_runs(self, runs: Runs, points: FloatArray) -> Runs:
        """Run (points, parameters). A repeated point is a new replica, or is skipped if exact."""
        points = self.space.round_integers(points)
        combined = np.vstack([runs.points, points])
        replicas = np.array(
            [
                (combined[: len(runs) + i] == point).all(axis=1).sum()
                for i, point in enumerate(points)
            ],
            dtype=int,
        )
        rows = (replicas == 0) | self.is_stochastic
        if not rows.any():
            return runs
        return Runs.concatenate(runs, self.evaluate_responses(points[rows], replicas[rows]))


@dataclass(frozen=True)
class ResponseSurface:
    """Processes over the encoded features of `space`, and the region where the solver crashes."""

    space: ParameterSpace
    processes: tuple[GaussianProcess, ...]
    crash_region: FailureRegion

    def predict(self, points: FloatArray) -> Prediction:
        """Return the mean and variance of a new run, each of shape (points, responses)."""
        features = self.space.encode_features(points)
        predictions = [process.predict(features) for process in self.processes]
        return Prediction(*map(np.hstack, zip(*predictions, strict=True)))

    def predict_mean(self, points: FloatArray) -> FloatArray:
        features = self.space.encode_features(points)
        return np.hstack([process.predict_mean(features) for process in self.processes])

    def predict_latent(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the mean and the standard deviation without the noise: (points, responses)."""
        mean, variance = self.predict(points)
        return mean, np.sqrt(np.maximum(variance - self.noise_variances, 1e-14 * variance))

    @property
    def noise_variances(self) -> FloatArray:
        return np.concatenate([process.noise_variances for process in self.processes])

    def is_in_crash_region(self, points: FloatArray) -> BoolArray:
        return self.crash_region.contains(self.space.encode_features(points))

    def condition_on_mean(self, points: FloatArray) -> ResponseSurface:
        """Return the surface as if runs at `points` had given its mean (the kriging believer)."""
        features = self.space.encode_features(points)
        processes = tuple(
            replace(
                process,
                points=np.vstack([process.points, features]),
                values=np.vstack([process.values, process.predict_mean(features)]),
            )
            for process in self.processes
        )
        return replace(self, processes=processes)


def get_responses(runs: Runs) -> FloatArray:
    """Return the responses of the successful runs, shape (runs, responses)."""
    if runs.ok.sum() < MIN_TRAINING_RUNS:
        raise MethodError(
            f"Only {runs.ok.sum()} of {len(runs)} runs succeeded, and an emulator needs "
            f"{MIN_TRAINING_RUNS}."
        )
    return runs.outputs[RESPONSES][runs.ok]


def fit_crash_region(space: ParameterSpace, runs: Runs) -> FailureRegion:
    return FailureRegionModel().fit(space.encode_features(runs.points), runs.ok)


def fit_response_surface(
    space: ParameterSpace, runs: Runs, generator: np.random.Generator
) -> ResponseSurface:
    features = space.encode_features(runs.points[runs.ok])
    processes = tuple(fit_gp(features, column, generator) for column in get_responses(runs).T)
    return ResponseSurface(space, processes, fit_crash_region(space, runs))
