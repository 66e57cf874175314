"""A Gaussian process that is most accurate where the runs fit the data.

Its metric is a full matrix, so it follows an oblique ridge. A run's noise may grow with its misfit,
so that the solver's behaviour far from the posterior cannot degrade the fit inside it.
"""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.emulator import Prediction
from fabneso_plus.uq.gp.likelihood import LbfgsOptimiser, MarginalLikelihood
from fabneso_plus.uq.gp.process import GaussianProcess
from fabneso_plus.uq.gp.trend import evaluate_monomials, select_trend_terms


@dataclass(frozen=True)
class KernelParameters:
    """`vector`: d log lengths, the shears, the log nugget, the max log noise, its misfit power."""

    kernel: str
    vector: FloatArray


@dataclass(frozen=True)
class FullMetricGP:
    """A process on positions (n, d) that are first multiplied by `metric` (d, d)."""

    parameters: KernelParameters
    metric: FloatArray
    process: GaussianProcess

    def predict(self, positions: FloatArray) -> Prediction:
        return self.process.predict(positions @ self.metric.T)

    def predict_mean(self, positions: FloatArray) -> FloatArray:
        return self.process.predict_mean(positions @ self.metric.T)

    def predict_covariance(self, positions: FloatArray) -> FloatArray:
        """Return the posterior covariance (n, n), divided by the process variance."""
        features = positions @ self.metric.T
        return self.process.predict_covariance(features, features)


@dataclass(frozen=True)
class FullMetricFitter:
    """Estimates `KernelParameters` by maximum a posteriori.

    Attributes:
        priors: The mean, std, lower bound and upper bound of a normal prior for each of the five
            groups of `vector`. The mean log length is relative to log(sqrt(d) / 2).
        starts: The kernel, log nugget and max log noise of each cold start.
    """

    priors: tuple[tuple[float, float, float, float], ...] = (
        (0.0, 1.5, -7.0, 6.0),
        (0.0, 0.4, -9.0, 9.0),
        (-25.0, 8.0, -np.inf, 7.0),
        (-10.0, 6.0, -28.0, 0.0),
        (2.0, 0.7, 1.0, 5.0),
    )
    starts: tuple[tuple[str, int, int], ...] = (
        ("squared_exponential", -14, -9),
        ("matern52", -7, -3),
    )
    optimiser: LbfgsOptimiser = field(default_factory=lambda: LbfgsOptimiser(60, 1e-4, 0.05))

    def fit(
        self,
        positions: FloatArray,
        values: FloatArray,
        misfits: FloatArray,
        warm_start: KernelParameters | None = None,
        max_nugget: float = 1e3,
        degree: int = 0,
    ) -> FullMetricGP:
        """Fit values (runs, columns) at positions (runs, d). `misfits` (runs,) lie in (0, 1]."""
        (run_count, dimension), log_misfits = positions.shape, np.log(misfits)
        centred, shears = positions - positions.mean(axis=0), np.triu_indices(dimension, 1)
        terms, counts = select_trend_terms(centred, degree), (dimension, len(shears[0]), 1, 1, 1)
        table = np.repeat(self.priors, counts, axis=0)
        means, stds, bounds = table[:, 0], table[:, 1], table[:, 2:]
        means[:dimension] += np.log(0.5 * dimension**0.5)
        # The smallest nugget is what rounding in the Cholesky factor requires.
        min_log_nugget = np.log(1e-12 * max(1, run_count / 50))
        bounds[-3] = min_log_nugget, np.clip(np.log(max_nugget), min_log_nugget, bounds[-3, 1])
        # In these units the curvature is near 1, so that L-BFGS's first step has the right size.
        scales = np.full(len(means), np.sqrt(values.size / 4))
        scales[-3:-1] /= 6
        basis, degrees_of_freedom = evaluate_monomials(centred, terms), run_count - len(terms)

        def unpack_vector(vector: FloatArray) -> tuple[FloatArray, float, FloatArray]:
            metric = np.eye(dimension)
            metric[shears] = vector[dimension:-3]
            metric *= np.exp(-vector[:dimension, None])
            # Rounding in the distances grows with their size, and must not make them singular.
            rounding = 1e-14 * ((centred @ metric.T) ** 2).sum(axis=1).max()
            noise = np.exp(vector[-2] + vector[-1] * log_misfits)
            return metric, float(np.exp(vector[-3]) + rounding), noise

        def compute_cost(kernel: str, vector: FloatArray) -> tuple[float, FloatArray]:
            metric, nugget, noise = unpack_vector(vector)
            likelihood = MarginalLikelihood(kernel, basis, values, min_variance=1e-200)
            result = likelihood.compute_gradient(centred @ metric.T, nugget + noise)
            metric_gradient = result.compute_feature_gradient().T @ centred
            gradient = np.concatenate(
                [
                    -(metric_gradient * metric).sum(axis=1),
                    (metric_gradient * metric.diagonal()[:, None])[shears],
                    [nugget * result.noise.sum(), noise @ result.noise],
                    [(noise * log_misfits) @ result.noise],
                ]
            )
            # The optimiser's tolerance is relative, so the profiled quadratic term is removed.
            cost = result.cost - values.shape[1] * degrees_of_freedom / 2
            scores = (vector - means) / stds
            return float(cost + scores @ scores / 2), gradient + scores / stds

        starts, results = [warm_start] if warm_start else [], []
        starts += [
            KernelParameters(k, np.r_[means[:-3], logs, means[-1]]) for k, *logs in self.starts
        ]
        for start in starts:
            objective = partial(compute_cost, start.kernel)
            cost, vector = self.optimiser.minimise(objective, start.vector, bounds, scales)
            results.append((cost, KernelParameters(start.kernel, vector)))
        best = min(results, key=lambda result: result[0])[1]
        metric, nugget, noise = unpack_vector(best.vector)
        process = GaussianProcess(
            points=positions @ metric.T,
            values=values,
            kernel=best.kernel,
            length_scales=np.ones(dimension),
            nugget=nugget,
            variances=np.ones(values.shape[1]),
            trend_terms=terms,
            noise=noise,
        )
        variances = (process.gls_solution.residuals**2).sum(axis=0) / degrees_of_freedom
        return FullMetricGP(best, metric, replace(process, variances=variances))
