"""The probability that a point lies in a sharp transition (AQUIFER report, section 6.4).

There, the gradient's norm exceeds `sharpness` times its typical value. The report's threshold is a
fraction of the maximum norm, which at a jump grows with every run and hides the smaller steps.
"""

import numpy as np
from scipy.special import ndtr

from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.design.candidate_covariance import ScoreGroup, list_score_groups
from fabneso_plus.uq.emulators.deep.process import DeepProcess
from fabneso_plus.uq.emulators.surrogate import Surrogate

DEFAULT_SHARPNESS = 3.0


def predict_group_transitions(
    group: ScoreGroup, points: FloatArray, sharpness: float, reference: FloatArray | None = None
) -> tuple[FloatArray, FloatArray]:
    """Return the probability, (points,), and mean gradient, (points, inputs), at encoded points.

    The typical norm is that of the prior samples `reference`, or else of `points`.
    """
    gradients, stds = _predict_gradients(group, points)
    baseline = gradients if reference is None else _predict_gradients(group, reference)[0]
    threshold = sharpness * compute_typical_norm(np.linalg.norm(baseline, axis=2))
    norms = np.linalg.norm(gradients, axis=2)
    # The report's normal distribution, truncated at zero because a norm is non-negative.
    probability = (ndtr((norms - threshold) / stds) / ndtr(norms / stds)).mean(axis=0)
    return probability, gradients.mean(axis=0)


def compute_typical_norm(norms: FloatArray, min_mean_fraction: float = 0.2) -> float:
    """Return the median, or a fraction of the mean if that is more, as for a mostly flat output."""
    return float(max(np.median(norms), min_mean_fraction * norms.mean()))


def predict_transition_probability(
    surrogate: Surrogate,
    name: str,
    points: FloatArray,
    reference: FloatArray | None = None,
    sharpness: float = DEFAULT_SHARPNESS,
) -> FloatArray:
    """Return it at (points, parameters), shape (points,); for a profile, of its first component."""
    group = list_score_groups(surrogate, name)[0]
    reference = None if reference is None else surrogate.scale_inputs(reference)
    return predict_group_transitions(group, surrogate.scale_inputs(points), sharpness, reference)[0]


def _predict_gradients(group: ScoreGroup, points: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the means, (members, points, inputs), and per-axis stds, (members, points)."""
    if isinstance(emulator := group.emulator, DeepProcess):
        moments = [imputation.predict_gradients(points) for imputation in emulator.imputations]
        means = np.array([mean for mean, _ in moments])
        traces = np.array([np.einsum("pii->p", covariance) for _, covariance in moments])
        traces *= emulator.std_factor**2
    else:
        inputs, derivatives = group.transform_inputs(points)
        means = (emulator.predict_mean_gradients(inputs)[..., 0] * derivatives)[None]
        traces = np.einsum(
            "pii,pi->p", emulator.predict_gradient_covariances(inputs), derivatives**2
        )[None]
        traces *= emulator.variances[0]
    scales = group.compute_output_scales(points)
    stds = np.sqrt(np.abs(traces) * group.estimate_variance_factors(points) / points.shape[1])
    return means * scales[:, None], stds * scales + 1e-150
