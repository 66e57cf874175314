"""State-space models for the filters' benchmarks, and helpers that filter and simulate."""

import numpy as np

from config_files.lorenz63.model import advance as advance63
from config_files.lorenz96.model import advance as advance96
from fabneso_plus.config.machines import load_machine
from fabneso_plus.uq.core.algorithm import run_algorithm
from fabneso_plus.uq.filtering.base import FilterProblem
from fabneso_plus.uq.filtering.covariances import DiagonalCovariance
from fabneso_plus.uq.filtering.localization import Localization
from fabneso_plus.uq.filtering.model import StateSpaceModel
from fabneso_plus.uq.filtering.twin import TruthSimulation
from fabneso_plus.workflows.assimilation.assimilation import FILTERS, list_filter_fields

TRANSITION = 0.9 * np.eye(3) + 0.05 * np.eye(3, k=1)


def build_observed_model(advance, mean, std, noise_std, error_std):
    ones, index = np.ones(len(mean)), np.arange(float(len(mean)))[:, None]
    return StateSpaceModel(
        dynamics=lambda states, points, step: advance(states),
        initial_mean=np.array(mean, dtype=float),
        initial=DiagonalCovariance(std * ones),
        noise=DiagonalCovariance(noise_std * ones),
        operator=np.eye(len(mean)),
        error_std=error_std * ones,
        localization=Localization(index, index, ones.sum(keepdims=True)),
    )


def build_linear_model():
    return build_observed_model(lambda states: states @ TRANSITION.T, [0, 0, 0], 1, 0.5, 1)


def build_lorenz63():
    return build_observed_model(advance63, [1.509, -1.531, 25.46], 2**0.5, 0, 2**0.5)


def build_lorenz96(substep_count=1):
    def advance(states):
        for _ in range(substep_count):
            states = advance96(states)
        return states

    return build_observed_model(advance, np.eye(40)[0], 0.001**0.5, 0, 1)


def run_filter(name, model, observations, member_count=2, **tuning):
    """Return the estimates from step 0. Tuning that the filter lacks is ignored."""
    tuning |= {"member_count": member_count}
    algorithm = FILTERS[name](**{k: v for k, v in tuning.items() if k in list_filter_fields(name)})
    return run_algorithm(algorithm, FilterProblem(model, observations)).history


def simulate_data(model, step_count, seed=0):
    """Return the true states from step 0, and the observations from step 1."""
    simulation = TruthSimulation(seed=seed)
    states = run_algorithm(simulation, FilterProblem(model, np.empty((step_count, 0)))).history.mean
    return states, simulation.draw_observations(model, states)


def load_local_machine(directory):
    """Return this machine, with its results in `directory`."""
    return load_machine("localhost").model_copy(update={"local_results": str(directory)})
