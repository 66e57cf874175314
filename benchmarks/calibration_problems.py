"""Calibration problems with cheap vectorised models, and reference posteriors for them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fabneso_plus.uq.calibration.likelihood import Likelihood
from fabneso_plus.uq.calibration.prior import ScaledPrior
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.observations import Observations, ObservedOutput
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.core.simulator import FunctionSimulator
from fabneso_plus.uq.sampling.tempering import run_tempering


@dataclass(frozen=True)
class CalibrationCase:
    """A model of (points, parameters) to (points, values), with priors and a truth."""

    model: Callable[[FloatArray], FloatArray]
    priors: tuple[str, ...]
    truth: tuple[float, ...]
    noise_std: float

    @property
    def space(self) -> ParameterSpace:
        return ParameterSpace.parse(**{f"p{i}": prior for i, prior in enumerate(self.priors)})

    def build_simulator(self) -> FunctionSimulator:
        return FunctionSimulator(self.space, lambda points, _: {"y": self.model(points)})

    def build_likelihood(self, seed: int) -> Likelihood:
        """Each seed has its own noisy data."""
        exact = self.model(np.array([self.truth], dtype=float))[0]
        values = exact + self.noise_std * create_generator(seed, "data").standard_normal(len(exact))
        return Likelihood(Observations((ObservedOutput("y", values, self.noise_std),)))

    def sample_reference(self, seed: int) -> tuple[FloatArray, float]:
        """Return samples and the log evidence, from some hundred thousand exact evaluations."""
        prior, likelihood, generator = (
            ScaledPrior(self.space),
            self.build_likelihood(seed),
            create_generator(seed, "ref"),
        )
        stage = run_tempering(
            prior.compute_log_density,
            lambda positions: likelihood(self.model(prior.map_to_points(positions))),
            prior.draw_samples(20_000, generator),
            generator,
            is_flat=prior.is_flat,
            chain_count=2000,
            max_moves=12,
            final_move_count=30,
        )
        return prior.map_to_points(stage.positions), stage.log_evidence


def simulate_damped_cosine(points: FloatArray) -> FloatArray:
    amplitude, decay, frequency = points.T[:, :, None]
    times = np.linspace(0, 5, 100)
    return amplitude * np.exp(-decay * times) * np.cos(frequency * times)


def simulate_mirrored_source(points: FloatArray) -> FloatArray:
    """A source seen from a line of sensors, which cannot tell on which side it lies."""
    along, across = points.T[:, :, None]
    return 1 / (0.5 + (np.linspace(-1, 1, 30) - along) ** 2 + (across - 0.15) ** 2)


def simulate_two_decays(points: FloatArray) -> FloatArray:
    """The sum of two exponentials, whose posterior is a long curved ridge."""
    first, fast, second, slow = points.T[:, :, None]
    times = np.linspace(0, 4, 50)
    return first * np.exp(-fast * times) + second * np.exp(-slow * times)


def simulate_conduction(points: FloatArray) -> FloatArray:
    """The steady temperature of a heated rod whose log conductivity is a cosine series."""
    middles, orders = (np.arange(64) + 0.5) / 64, np.arange(points.shape[1])[:, None]
    resistance = np.exp(-points @ (np.cos(np.pi * orders * middles) / (1 + orders)))
    return np.cumsum((1.2 - middles) * resistance, axis=1)[:, 1::2] / 64


CASES = {
    "two modes, 2 parameters": CalibrationCase(
        simulate_mirrored_source, ("-1:1", "-1:1"), (0.3, 0.6), 0.03
    ),
    "damped cosine, 3": CalibrationCase(
        simulate_damped_cosine, ("0.5:4", "0.05:1.5", "1:3"), (2, 0.5, 2), 0.1
    ),
    "curved ridge, 4": CalibrationCase(
        simulate_two_decays, ("0.2:3", "1.2:5", "0.2:3", "0.05:1"), (1.5, 2.2, 1, 0.5), 0.02
    ),
    "conduction, 8": CalibrationCase(
        simulate_conduction, ("-1:1",) * 8, (0.2, -0.5, 0.4, 0.3, -0.3, 0.1, 0.4, -0.2), 0.002
    ),
}


def compute_moment_errors(samples: FloatArray, reference: FloatArray) -> tuple[float, float]:
    """Return the worst errors of a mean and of a standard deviation, in standard deviations."""
    stds = reference.std(axis=0)
    shift = np.abs(samples.mean(axis=0) - reference.mean(axis=0)) / stds
    return float(shift.max()), float(np.abs(samples.std(axis=0) / stds - 1).max())
