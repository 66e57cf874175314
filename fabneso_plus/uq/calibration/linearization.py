"""A linear model of the solver, fitted to an ensemble, and the Gaussian posterior under it."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import null_space

from fabneso_plus.uq.core.arrays import FloatArray, IntArray


@dataclass(frozen=True)
class LinearModel:
    """``residuals = offset + latents @ basis @ slopes + error``, with errors like `errors`.

    Attributes:
        offset: Shape (values,).
        basis: Orthonormal columns, shape (parameters, rank).
        slopes: Shape (rank, values).
        errors: The leave-one-out errors of the latest runs, shape (runs, values).
    """

    offset: FloatArray
    basis: FloatArray
    slopes: FloatArray
    errors: FloatArray

    @property
    def loadings(self) -> FloatArray:
        """The effect of unit normals, one for each column of `basis` and each row of `errors`."""
        return np.vstack([self.slopes, self.errors / np.sqrt(len(self.errors))])


@dataclass(frozen=True)
class EnsembleRegression:
    """Ridge regression on all rounds, tuned to the latest round's leave-one-out error.

    Attributes:
        discounts: The candidates for the ratio of one round's weight to the next one's. A linear
            solver can use every run; a nonlinear one needs those near the posterior.
        penalties: The candidates for the ridge penalty, over the Gram matrix's top eigenvalue.
    """

    discounts: tuple[float, ...] = (1.0, 0.5, 0.15, 0.02)
    penalties: tuple[float, ...] = tuple(10.0 ** (-i / 2) for i in range(-2, 21))

    def fit_model(
        self, features: Sequence[FloatArray], residuals: FloatArray, ages: IntArray
    ) -> tuple[int, FloatArray, FloatArray, FloatArray]:
        """Return the best features' index, the runs' weights, dual coefficients and errors.

        Args:
            features: The candidates, each of shape (runs, features).
            residuals: Shape (runs, values), as are the dual coefficients, which sum to zero.
            ages: The rounds since each run, shape (runs,). The errors are those of the youngest.
        """
        is_latest, best = ages == ages.min(), None
        centred = residuals - residuals.mean(axis=0)
        # A rotation of the values that keeps the error norms, and has at most one column per run.
        compressed = np.linalg.qr(centred.T, mode="r").T
        grams = [(rows := item - item.mean(axis=0)) @ rows.T for item in features]
        discounts = self.discounts if np.ptp(ages) else self.discounts[:1]
        for discount, (index, gram) in itertools.product(discounts, enumerate(grams)):
            roots = np.sqrt(np.maximum(discount ** (ages - ages.min()), 1e-8))
            # Contrasts eliminate the intercept.
            contrasts = roots[:, None] * null_space(roots[None])
            eigenvalues, vectors = np.linalg.eigh(contrasts.T @ gram @ contrasts)
            vectors = contrasts @ vectors
            projections, latest = vectors.T @ compressed, vectors[is_latest]
            for penalty in self.penalties:
                gains = 1 / (eigenvalues.clip(0) + penalty * max(eigenvalues[-1], 1e-300))
                diagonal = (latest**2 @ gains)[:, None]
                score = np.sum((latest * gains @ projections / diagonal) ** 2)
                if best is None or score < best[0]:
                    best = score, index, roots**2, vectors, gains, diagonal
        assert best is not None
        _, index, weights, vectors, gains, diagonal = best
        duals = vectors * gains @ (vectors.T @ centred)
        return index, weights / weights.sum(), duals, duals[is_latest] / diagonal


@dataclass(frozen=True)
class LinearPosterior:
    """The posterior of unit normals: the latent parameters, then the weights of the model's errors.

    Attributes:
        mean: Shape (parameters + errors,).
        directions: Orthonormal columns along which the data shrink the prior, (len(mean), rank).
        stds: Along those, shape (rank,).
    """

    model: LinearModel
    mean: FloatArray
    directions: FloatArray
    stds: FloatArray

    @classmethod
    def from_model(
        cls, model: LinearModel, offset: FloatArray, loadings: FloatArray
    ) -> LinearPosterior:
        """`offset` and `loadings` are the model's, in units of independent unit noise."""
        left, singular, right = np.linalg.svd(loadings, full_matrices=False)
        rank = model.basis.shape[1]
        directions = np.vstack([model.basis @ left[:rank], left[rank:]])
        mean = -directions @ (singular / (1 + singular**2) * (right @ offset))
        return cls(model, mean, directions, 1 / np.sqrt(1 + singular**2))

    @property
    def dimension(self) -> int:
        return len(self.model.basis)

    def transform_normals(self, normals: FloatArray) -> FloatArray:
        """Map unit normals (n, len(mean)) to posterior draws of that shape."""
        return self.mean + normals - normals @ self.directions * (1 - self.stds) @ self.directions.T

    def predict_residuals(self, draws: FloatArray) -> FloatArray:
        """Return the residuals (n, values) of `draws`, including the linear model's error."""
        latents, weights = draws[:, : self.dimension], draws[:, self.dimension :]
        coefficients = np.hstack([latents @ self.model.basis, weights])
        return self.model.offset + coefficients @ self.model.loadings
