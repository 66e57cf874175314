"""How well a posterior would predict a block of its data without having seen that block."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from fabneso_plus.uq.calibration.posterior import Posterior
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.observations import ObservedOutput


@dataclass(frozen=True)
class HeldOutFit:
    """The fit of one block of data, with and without that block in the calibration.

    Attributes:
        chi_square: Of the posterior mean prediction; at most about `value_count` if it fits.
        held_out_chi_square: Of the other blocks' prediction, allowing for its uncertainty.
        held_out_p_value: The probability of so large a `held_out_chi_square`.
    """

    value_count: int
    chi_square: float
    held_out_chi_square: float
    held_out_p_value: float


def assess_held_out_fit(
    posterior: Posterior,
    parameter_names: Sequence[str],
    block: Sequence[ObservedOutput],
    max_leverage: float = 0.9,
) -> HeldOutFit:
    """Remove the block's information from a Gaussian approximation of the posterior.

    With whitened predictions of posterior covariance C and mean residual r, the held-out chi-square
    is r' (I - C)^-1 r, which is exact for a linear Gaussian model. Eigenvalues of C are limited to
    `max_leverage`, since sampling error dominates 1 - C where only this block is informative.
    """
    residuals = np.hstack([_whiten_residuals(posterior, observed) for observed in block])
    samples = posterior.stack_samples(parameter_names)
    samples = (samples - samples.mean(axis=0)) / np.maximum(samples.std(axis=0), 1e-300)
    if samples.shape[1] < len(residuals) // 4:
        # Only the leading samples have predictions. A regression extends them to all samples.
        design = np.column_stack([np.ones(len(samples)), samples])
        slopes = np.linalg.lstsq(design[: len(residuals)], residuals)[0]
        remainder = residuals - design[: len(residuals)] @ slopes
        linear = np.linalg.qr(samples, mode="r") @ slopes[1:] / np.sqrt(len(samples))
        mean, factor = slopes[0], np.vstack([linear, remainder / np.sqrt(len(remainder))])
    else:
        mean = residuals.mean(axis=0)
        factor = (residuals - mean) / np.sqrt(len(residuals))
    _, stds, directions = np.linalg.svd(factor, full_matrices=False)
    leverages = np.minimum(stds**2, max_leverage)
    held_out = mean @ mean + (directions @ mean) ** 2 @ (leverages / (1 - leverages))
    return HeldOutFit(len(mean), float(mean @ mean), float(held_out), chdtrc(len(mean), held_out))


def _whiten_residuals(posterior: Posterior, observed: ObservedOutput) -> FloatArray:
    """Return the residuals in units of independent errors, shape (samples, present values)."""
    residuals = posterior.predictions[observed.output] - observed.values[observed.is_present]
    variance = posterior.compute_error_variance(observed)
    if observed.correlation is None:
        return residuals / np.sqrt(variance)
    discrepancy = observed.select_present(observed.discrepancy_std) ** 2
    factor = np.sqrt(variance - discrepancy)[:, None] * observed.correlation_factor
    eigenvalues, directions = np.linalg.eigh(factor @ factor.T + np.diag(discrepancy))
    return residuals @ directions / np.sqrt(np.maximum(eigenvalues, 1e-12 * eigenvalues[-1]))
