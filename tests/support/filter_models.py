"""State-space models with known posteriors, and helpers that filter and simulate them."""

import numpy as np
from scipy.stats import multivariate_normal

from fabneso_plus.uq.core.algorithm import run_algorithm
from fabneso_plus.uq.filtering.base import FilterProblem
from fabneso_plus.uq.filtering.covariances import DenseCovariance, DiagonalCovariance
from fabneso_plus.uq.filtering.localization import Localization
from fabneso_plus.uq.filtering.model import StateSpaceModel
from fabneso_plus.uq.filtering.twin import TruthSimulation
from fabneso_plus.workflows.assimilation.assimilation import FILTERS, list_filter_fields

TRANSITION = np.array([[0.8, 0.3, 0], [-0.3, 0.8, 0.1], [0.2, 0, 0.7]])
NOISE = np.array([[0.3, 0.1, 0], [0.1, 0.2, 0.05], [0, 0.05, 0.25]])
OPERATOR = np.array([[1, 0.5, 0], [0, 0, 2.0]])
INDEX = np.arange(3.0)[:, None]
LINEAR = StateSpaceModel(
    dynamics=lambda states, points, step: states @ TRANSITION.T,
    initial_mean=np.array([1.0, -1, 0.5]),
    initial=DiagonalCovariance(np.array([1, 0.5, 0.7])),
    noise=DenseCovariance(NOISE),
    operator=OPERATOR,
    error_std=np.array([0.7, 1.2]),
    localization=Localization(INDEX, INDEX[[0, 2]], np.zeros(1)),
)


def build_ring_model(advance, size):
    """A model without noise on a ring, of which every value is observed."""
    index = np.arange(float(size))[:, None]
    return StateSpaceModel(
        dynamics=lambda states, points, step: advance(states),
        initial_mean=np.random.default_rng(0).normal(2, 3, size),
        initial=DiagonalCovariance(np.full(size, 0.5)),
        noise=DiagonalCovariance(np.zeros(size)),
        operator=np.eye(size),
        error_std=np.ones(size),
        localization=Localization(index, index, np.array([float(size)])),
    )


def run_filter(name, model, observations, member_count=2, **tuning):
    """Return the estimates from step 1. Tuning that the filter lacks is ignored."""
    tuning |= {"member_count": member_count}
    algorithm = FILTERS[name](**{k: v for k, v in tuning.items() if k in list_filter_fields(name)})
    history = run_algorithm(algorithm, FilterProblem(model, observations)).history
    return {name: values[1:] for name, values in vars(history).items()}


def simulate_data(model, step_count, seed=0):
    """Return the true states from step 1, and the observations from step 1."""
    simulation = TruthSimulation(seed=seed)
    states = run_algorithm(simulation, FilterProblem(model, np.empty((step_count, 0)))).history.mean
    return states[1:], simulation.draw_observations(model, states)


def compute_exact_posterior(rows, transition=TRANSITION):
    """The textbook Kalman filter of LINEAR: means, variances and the log likelihood."""
    mean, covariance = LINEAR.initial_mean, np.diag(LINEAR.initial.variances)
    means, variances, log_likelihood = [], [], 0
    for row in rows:
        mean, covariance = transition @ mean, transition @ covariance @ transition.T + NOISE
        if (is_present := ~np.isnan(row)).any():
            operator = OPERATOR[is_present]
            total = operator @ covariance @ operator.T + np.diag(LINEAR.error_std[is_present] ** 2)
            log_likelihood += multivariate_normal.logpdf(row[is_present], operator @ mean, total)
            gain = covariance @ operator.T @ np.linalg.inv(total)
            mean = mean + gain @ (row[is_present] - operator @ mean)
            covariance = covariance - gain @ operator @ covariance
        means.append(mean)
        variances.append(np.diag(covariance))
    return np.array(means), np.array(variances), log_likelihood
