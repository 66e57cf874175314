"""Running the ensemble smoother on the testbed's field problems."""

from pathlib import Path

import numpy as np

from fabneso_plus.config.priors import RandomFieldConfig
from fabneso_plus.uq.calibration.likelihood import Likelihood
from fabneso_plus.uq.calibration.problem import CalibrationProblem
from fabneso_plus.uq.calibration.smoother import EnsembleSmoother
from fabneso_plus.uq.core.algorithm import run_algorithm
from fabneso_plus.uq.core.observations import Observations, ObservedOutput
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.simulator import FunctionSimulator
from fabneso_plus.workflows.random_fields import add_random_field
from testbed.field_problems import CENTRES, LENGTH


def build_field_space(coordinates=None, length=LENGTH, smoothness=0.5):
    matern = {"std": 1, "length": length, "smoothness": smoothness}
    config = RandomFieldConfig(coordinates=coordinates or CENTRES.tolist(), matern=matern)
    return add_random_field(ParameterSpace((), ()), "u", config, Path())


def run_smoother(problem, run_count, seed=0, space=None, **settings):
    """Return the posterior, and its samples of shape (samples, parameters)."""
    space = space or build_field_space()
    simulator = FunctionSimulator(space, lambda points, _: {"y": problem.simulate(points)})
    likelihood = Likelihood(Observations((ObservedOutput("y", problem.data, problem.noise_std),)))
    smoother = EnsembleSmoother(run_count, seed, **settings)
    posterior = run_algorithm(smoother, CalibrationProblem(simulator, likelihood))
    assert simulator.run_count <= run_count
    return posterior, posterior.stack_samples(space.names)


def compute_errors(mean, std, reference):
    """Return the mean's RMS error in posterior stds, and the mean ratio of the stds."""
    return np.sqrt(np.mean(((mean - reference[0]) / reference[1]) ** 2)), np.mean(
        std / reference[1]
    )
