"""Regression adjustment of ABC samples (Beaumont, Zhang and Balding 2002)."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.special import ndtr, ndtri

from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.sampling.mixture import fit_mixture


@dataclass(frozen=True)
class RegressionAdjustment:
    """Moves each sample to its position at zero residual, by a linear regression per cluster.

    Attributes:
        min_samples_per_term: A cluster with fewer distinct samples is not adjusted.
        max_leverage: Limits the inflation of residuals to leave-one-out residuals.
    """

    min_samples_per_term: int = 6
    max_leverage: float = 0.7

    def adjust_positions(
        self, positions: FloatArray, exact: FloatArray, noisy: FloatArray, generator: Generator
    ) -> FloatArray:
        """Adjust unit-cube positions (n, d), given standardised residuals (n, values)."""
        probits = ndtri(np.clip(positions, 1e-12, 1 - 1e-12))
        mixture = fit_mixture(probits, np.ones(len(probits)), generator)
        clusters = mixture.compute_responsibilities(probits)[0].argmax(axis=0)
        for rows in clusters == np.unique(clusters)[:, None]:
            inputs, outputs = probits[rows], exact[rows]
            if len(np.unique(inputs, axis=0)) >= self.min_samples_per_term * (inputs.shape[1] + 1):
                # Only directions in which the parameters change the outputs are informative.
                slopes = np.linalg.lstsq(inputs - inputs.mean(0), outputs - outputs.mean(0))[0]
                directions = np.linalg.svd(slopes, full_matrices=False)[2]
                probits[rows] = self._remove_trend(noisy[rows] @ directions.T, inputs)
        return ndtr(probits)

    def _remove_trend(self, summaries: FloatArray, probits: FloatArray) -> FloatArray:
        design = np.column_stack([np.ones(len(summaries)), summaries])
        inverse = np.linalg.pinv(design)
        coefficients = inverse @ probits
        # Duplicates from rejected moves are left out together.
        _, groups, counts = np.unique(design, axis=0, return_inverse=True, return_counts=True)
        leverages = np.minimum((design * inverse.T).sum(1) * counts[groups], self.max_leverage)
        return coefficients[0] + (probits - design @ coefficients) / (1 - leverages[:, None])
