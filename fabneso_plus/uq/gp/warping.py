"""Exponential input warping, for outputs that vary quickly at one end of a range."""

from dataclasses import replace

import numpy as np
from scipy.special import exprel

from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.gp.process import GaussianProcess


def warp_inputs(points: FloatArray, rates: FloatArray) -> FloatArray:
    """Map (points, inputs) within the unit cube; each axis's slope grows by exp(rate) along it."""
    inside = np.clip(points, 0, 1)
    return inside * exprel(rates * inside) / exprel(rates) + (points - inside)


def optimise_warping(
    process: GaussianProcess,
    points: FloatArray,
    rates: FloatArray,
    step_size: float = 1.5,
    max_rate: float = 3.0,
) -> FloatArray:
    """Return the (inputs,) rates after one coordinate search, for a process on warped `points`.

    Each step away from the identity must raise the log likelihood by 1.
    """

    def compute_score(trial: FloatArray) -> float:
        try:
            score = replace(process, points=warp_inputs(points, trial)).compute_log_likelihood()
        except np.linalg.LinAlgError:
            return -np.inf
        return score - np.abs(trial).sum() / step_size

    best_score = compute_score(rates)
    for step in step_size * np.eye(len(rates)):
        for trial in (rates - step, rates + step):
            if np.abs(trial).max() <= max_rate and (score := compute_score(trial)) > best_score:
                best_score, rates = score, trial
    return rates
