"""The mean and variance of a Gaussian process at normally distributed inputs, in closed form.

These are the moments of Ming and Guillas (2021) for the squared-exponential kernel and a linear
mean. They are written in the covariance of the correlations, not their second moment, which
would cancel to rounding noise against the huge inverse of a smooth process's correlation matrix.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.emulator import Prediction, iterate_blocks
from fabneso_plus.uq.gp.process import GaussianProcess, compute_centre_and_width
from fabneso_plus.uq.gp.trend import evaluate_monomial_gradients, evaluate_monomials

# Where an exponent is this large, the correlations that multiply its exponential are nothing.
_MAX_EXPONENT = 300.0
# The shift of the mean, in predicted standard deviations, that curvature may leave uncounted.
_NEGLIGIBLE_BEND = 0.01


@dataclass(frozen=True)
class UncertainInputs:
    """A process with a squared-exponential kernel and a mean of degree 0 or 1.

    Its features are the correlation with each run, followed by the terms of its mean.
    """

    process: GaussianProcess

    def predict(self, inputs: Prediction) -> Prediction:
        """Take independent inputs, (points, inputs), to the outputs, (points, outputs).

        The moments cost the square of the runs for each point. Where the inputs are so nearly
        certain that curvature cannot matter, their limit, which is linear, is taken instead.
        """
        process = self.process
        mean, variance = process.predict(inputs.mean)
        variance += (
            process.predict_mean_gradients(inputs.mean) ** 2 * inputs.variance[..., None]
        ).sum(1)
        curvature_shift = np.outer(
            inputs.variance @ process.length_scales**-2, np.sqrt(process.variances)
        )
        curved = np.flatnonzero(
            (curvature_shift > _NEGLIGIBLE_BEND * np.sqrt(variance)).any(axis=1)
        )
        for block in iterate_blocks(len(curved), process.points.size, block_size=1 << 15):
            rows = curved[block]
            mean[rows], variance[rows] = self._compute_moments(
                inputs.mean[rows], inputs.variance[rows]
            )
        return Prediction(mean, variance)

    def _compute_moments(self, means: FloatArray, variances: FloatArray) -> Prediction:
        process, run_count = self.process, len(self.process.points)
        centre, width = compute_centre_and_width(process.points)
        # Both are in length scales: (points, inputs, 1) and (points, inputs, runs).
        scaled_variances = (variances / process.length_scales**2)[..., None]
        offsets = (means[..., None] - process.points.T) / process.length_scales[:, None]
        scaled_offsets = offsets / (1 + scaled_variances)
        correlations = np.exp(
            -(offsets * scaled_offsets + np.log1p(scaled_variances)).sum(axis=1) / 2
        )
        features = np.hstack(
            [correlations, evaluate_monomials((means - centre) / width, process.trend_terms)]
        )
        explained, trend_factor = np.hsplit(features @ self._whitening.T, [run_count])
        relative = 1 + process.nugget - (explained**2).sum(axis=1) + (trend_factor**2).sum(axis=1)
        variance = np.outer(relative, process.variances)
        variance += self._contract_correlation_covariance(correlations, offsets, scaled_variances)
        # By Stein's lemma, what covaries with a linear term is a feature's mean slope.
        slopes = evaluate_monomial_gradients(centre[None], process.trend_terms)[0]
        slopes = slopes * (process.length_scales / width)[:, None]
        for column, form in enumerate(self._forms):
            mixed = (
                scaled_offsets * correlations[:, None] * (slopes @ form[run_count:, :run_count])
            ).sum(axis=2)
            linear = ((slopes @ form[run_count:, run_count:]) * slopes).sum(axis=1)
            variance[:, column] += (scaled_variances[..., 0] * (linear - 2 * mixed)).sum(axis=1)
        mean = features @ self._coefficients + process.values.mean(axis=0)
        return Prediction(mean, np.maximum(variance, process.noise_variances))

    def _contract_correlation_covariance(
        self, correlations: FloatArray, offsets: FloatArray, scaled_variances: FloatArray
    ) -> FloatArray:
        """Contract each output's form with cov(r_i, r_j) = E r_i E r_j expm1(exponent_ij)."""
        point_count, run_count = correlations.shape
        coupling = scaled_variances / (1 + 2 * scaled_variances)
        self_terms = (
            np.log1p(scaled_variances * coupling) / 4
            - scaled_variances * coupling / (2 + 2 * scaled_variances) * offsets**2
        )
        self_terms, ones = (
            self_terms.sum(axis=1, keepdims=True),
            np.ones((point_count, 1, run_count)),
        )
        left = np.concatenate([offsets * coupling, self_terms, ones], axis=1).mT.copy()
        right = np.concatenate([offsets, ones, self_terms], axis=1)
        forms = self._forms[:, :run_count, :run_count].copy()
        total = np.empty((point_count, len(forms)))
        for rows in iterate_blocks(point_count, run_count**2, block_size=1 << 15):
            exponents = left[rows] @ right[rows]
            ratios = np.expm1(np.minimum(exponents, _MAX_EXPONENT, out=exponents), out=exponents)
            for column, form in enumerate(forms):
                half = correlations[rows, None] @ (ratios * form)
                total[rows, column] = (half[:, 0] * correlations[rows]).sum(axis=1)
        return total

    @cached_property
    def _coefficients(self) -> FloatArray:
        return np.vstack([self.process.weights, self.process.gls_solution.coefficients])

    @cached_property
    def _whitening(self) -> FloatArray:
        """Takes features to factors of the variance that the runs explain and the mean adds."""
        lower, orthogonal, triangle, *_ = self.process.gls_solution
        inverse = solve_triangular(lower, np.eye(len(lower)), lower=True)
        trend_factor = [-orthogonal.T @ inverse, np.linalg.inv(triangle).T]
        return np.block([[inverse, np.zeros(orthogonal.shape)], trend_factor])

    @cached_property
    def _forms(self) -> FloatArray:
        """For each output, the quadratic form in the features that is mean^2 + variance."""
        explained, trend_factor = np.vsplit(self._whitening, [len(self.process.points)])
        relative = trend_factor.T @ trend_factor - explained.T @ explained
        pairs = zip(self._coefficients.T, self.process.variances, strict=True)
        return np.array(
            [
                np.outer(coefficients, coefficients) + variance * relative
                for coefficients, variance in pairs
            ]
        )
