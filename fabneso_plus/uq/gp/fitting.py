"""Maximum a posteriori kernel, length scales and nugget of a Gaussian process."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fabneso_plus.uq.core.arrays import BoolArray, FloatArray, IntArray
from fabneso_plus.uq.gp.kernels import KERNELS
from fabneso_plus.uq.gp.likelihood import LbfgsOptimiser, MarginalLikelihood
from fabneso_plus.uq.gp.process import GaussianProcess, compute_centre_and_width
from fabneso_plus.uq.gp.trend import evaluate_monomials, select_trend_terms

# Hard limits, for inputs of unit extent and outputs of unit variance.
_LENGTH_BOUNDS, _VARIANCE_BOUNDS, _MAX_NUGGET = (2e-3, 1e4), (1e-8, 1e8), 1e3


def find_varying_columns(values: FloatArray) -> BoolArray:
    """Return which columns of (runs, values) differ from a constant by more than rounding."""
    return np.ptp(values, axis=0) > 1e-13 * np.abs(values).max(axis=0)


@dataclass(frozen=True)
class HyperparameterPosterior:
    """The marginal likelihood times a log-normal prior on one length scale per input.

    Its argument `theta` holds the logarithms of the length scales and the nugget, followed by
    that of the variance if `noise` is known. Otherwise the variances are profiled out.

    Attributes:
        points: Centred and of unit extent, shape (runs, inputs).
        values: Standardised, shape (runs, outputs).
        noise: The known noise variance of each run, (runs,), in the units of `values`.
        prior_std: Of the log length scales.
        prior_median_factor: The prior median over the root of the input count.
    """

    points: FloatArray
    values: FloatArray
    kernel: str
    trend_terms: IntArray
    noise: FloatArray | None = None
    prior_std: float = 2.0
    prior_median_factor: float = 0.5

    def __getitem__(self, rows: IntArray) -> HyperparameterPosterior:
        noise = None if self.noise is None else self.noise[rows]
        return replace(self, points=self.points[rows], values=self.values[rows], noise=noise)

    @property
    def input_count(self) -> int:
        return self.points.shape[1]

    @property
    def prior_mean(self) -> float:
        return np.log(self.prior_median_factor * np.sqrt(self.input_count))

    @property
    def bounds(self) -> FloatArray:
        """Of `theta`, shape (hyperparameters, 2). The minimum nugget covers Cholesky rounding."""
        nugget = (1e-12 * max(1, len(self.points) / 100), _MAX_NUGGET)
        variance = [] if self.noise is None else [_VARIANCE_BOUNDS]
        return np.log([*[_LENGTH_BOUNDS] * self.input_count, nugget, *variance])

    def compute_cost(self, theta: FloatArray) -> float:
        """Return minus the log density, which is infinite for a singular matrix."""
        try:
            cost = self._likelihood.compute_cost(*self._unpack(theta))
        except np.linalg.LinAlgError:
            return np.inf
        return cost + (self._compute_prior_scores(theta) ** 2).sum() / 2

    def compute_cost_and_gradient(self, theta: FloatArray) -> tuple[float, FloatArray]:
        result = self._likelihood.compute_gradient(*self._unpack(theta))
        scores = self._compute_prior_scores(theta)
        gradient = [*(result.compute_log_length_gradient() + scores / self.prior_std)]
        gradient.append(np.exp(theta[self.input_count]) * result.noise.sum())
        if self.noise is not None:
            gradient.append(result.log_variance - np.exp(-theta[-1]) * (result.noise @ self.noise))
        return result.cost + (scores**2).sum() / 2, np.array(gradient)

    def estimate_variances(self, theta: FloatArray) -> FloatArray:
        features, noise, known = self._unpack(theta)
        return self._likelihood.estimate_variances(features, noise) if known is None else known

    @cached_property
    def _likelihood(self) -> MarginalLikelihood:
        trend_basis = evaluate_monomials(self.points, self.trend_terms)
        return MarginalLikelihood(self.kernel, trend_basis, self.values)

    def _unpack(self, theta: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray | None]:
        features = self.points * np.exp(-theta[: self.input_count])
        nugget = np.exp(theta[self.input_count])
        if self.noise is None:
            return features, nugget, None
        return features, nugget + self.noise * np.exp(-theta[-1]), np.exp(theta[-1:])

    def _compute_prior_scores(self, theta: FloatArray) -> FloatArray:
        return (theta[: self.input_count] - self.prior_mean) / self.prior_std


class Standardisation:
    """Converts between runs in their own units and a `HyperparameterPosterior`'s `theta`."""

    def __init__(
        self, points: FloatArray, values: FloatArray, degree: int, noise: FloatArray | None = None
    ) -> None:
        self._points, self._values, self._noise = points, values, noise
        centre, self._width = compute_centre_and_width(points)
        is_varying = find_varying_columns(values)
        self._is_fitted = is_varying | (noise is not None)
        self._stds = np.where(is_varying, values.std(axis=0), 1.0)
        unit_points = (points - centre) / self._width
        self.posterior = HyperparameterPosterior(
            unit_points,
            ((values - values.mean(axis=0)) / self._stds)[:, self._is_fitted],
            "matern52",
            select_trend_terms(unit_points, degree),
            None if noise is None else noise / self._stds[0] ** 2,
        )

    def extract_theta(self, process: GaussianProcess) -> FloatArray:
        lengths = process.length_scales / self._width
        variance = [] if self._noise is None else [process.variances[0] / self._stds[0] ** 2]
        return np.log(np.maximum([*lengths, process.nugget, *variance], 1e-300))

    def build_process(self, kernel: str, theta: FloatArray) -> GaussianProcess:
        posterior, variances = replace(self.posterior, kernel=kernel), np.zeros(len(self._stds))
        variances[self._is_fitted] = posterior.estimate_variances(theta)
        variances *= self._stds**2
        return GaussianProcess(
            points=self._points,
            values=self._values,
            kernel=kernel,
            length_scales=np.exp(theta[: posterior.input_count]) * self._width,
            nugget=float(np.exp(theta[posterior.input_count])),
            variances=variances,
            trend_terms=posterior.trend_terms,
            noise=0.0 if self._noise is None else self._noise / variances[0],
        )


class Optimum(NamedTuple):
    cost: float
    kernel: str
    theta: FloatArray


@dataclass(frozen=True)
class HyperparameterSearch:
    """Successive halving: starts and kernels compete on subsets, and only the best see all runs.

    Attributes:
        min_subset_size: Runs in the smallest subset; also 5 per input and 3 per trend term.
        subset_growth: The ratio of successive subset sizes.
        max_cost_gap: A kernel is dropped this far behind the best, times the root of the data size.
        fixed_starts: The shift from the prior mean of the log length scales, and the nugget.
        random_start_shift: That shift's mean in further starts; its standard deviation is 1.
        random_log_nugget_range: Of the uniform log nugget in further starts.
        kernel_shifts: Shifts of the log length scales that are tried on changing the kernel.
        refinement_shifts: Those tried on a larger subset, which may resolve apparent noise.
        refinement_nugget: The maximum nugget of these trials.
    """

    min_subset_size: int = 128
    subset_growth: int = 3
    max_cost_gap: float = 0.8
    fixed_starts: tuple[tuple[float, float], ...] = ((0.0, 1e-6), (-1.2, 1e-2))
    random_start_shift: float = -0.5
    random_log_nugget_range: tuple[float, float] = (-14, -3)
    kernel_shifts: tuple[float, ...] = (-1.8, -1.2, -0.6, 0.0, 0.6)
    refinement_shifts: tuple[float, ...] = (-0.8, -1.6)
    refinement_nugget: float = 1e-10
    optimiser: LbfgsOptimiser = field(default_factory=LbfgsOptimiser)

    def find_optima(
        self,
        posterior: HyperparameterPosterior,
        kernels: list[str],
        start_count: int,
        generator: np.random.Generator,
    ) -> list[Optimum]:
        """Return the best optimum, on all runs, of each kernel that was not dropped."""
        if start_count < 1:
            return []
        run_count, input_count = posterior.points.shape
        min_size = max(self.min_subset_size, 5 * input_count, 3 * len(posterior.trend_terms))
        if run_count > self.subset_growth / 2 * min_size:
            size = max(run_count // self.subset_growth, min_size)
            subset = posterior[generator.permutation(run_count)[:size]]
            optima = self.find_optima(subset, kernels, start_count, generator)
            gap = self.max_cost_gap * np.sqrt(subset.values.size)
            limit = min(optimum.cost for optimum in optima) + gap
            return [self._refine(posterior, optimum) for optimum in optima if optimum.cost <= limit]
        first = posterior.kernel if posterior.kernel in kernels else kernels[0]
        starts = [self.build_start(posterior, index, generator) for index in range(start_count)]
        optima = [self.optimise(posterior, first, [start]) for start in starts]
        best = min(optima, key=lambda optimum: optimum.cost)
        is_length = np.arange(len(best.theta)) < input_count
        starts = [best.theta + shift * is_length for shift in self.kernel_shifts]
        return [best] + [self.optimise(posterior, k, starts) for k in kernels if k != first]

    def build_start(
        self, posterior: HyperparameterPosterior, index: int, generator: np.random.Generator
    ) -> FloatArray:
        log_lengths = np.full(posterior.input_count, posterior.prior_mean)
        if index < len(self.fixed_starts):
            shift, nugget = self.fixed_starts[index]
            log_lengths, log_nugget = log_lengths + shift, np.log(nugget)
        else:
            log_lengths = generator.normal(log_lengths + self.random_start_shift, 1.0)
            log_nugget = np.float64(generator.uniform(*self.random_log_nugget_range))
        return np.array([*log_lengths, log_nugget, *([] if posterior.noise is None else [0.0])])

    def optimise(
        self, posterior: HyperparameterPosterior, kernel: str, starts: list[FloatArray]
    ) -> Optimum:
        """Run the optimiser from the start of lowest cost."""
        posterior = replace(posterior, kernel=kernel)
        start = min(starts, key=posterior.compute_cost) if len(starts) > 1 else starts[0]
        scales = np.full(len(start), np.sqrt(posterior.values.size / 4))
        function = posterior.compute_cost_and_gradient
        cost, theta = self.optimiser.minimise(function, start, posterior.bounds, scales)
        return Optimum(cost, kernel, theta)

    def _refine(self, posterior: HyperparameterPosterior, optimum: Optimum) -> Optimum:
        count, starts = posterior.input_count, [optimum.theta]
        for shift in self.refinement_shifts:
            starts.append(theta := optimum.theta.copy())
            theta[:count] += shift
            theta[count] = min(theta[count], np.log(self.refinement_nugget))
        return self.optimise(posterior, optimum.kernel, starts)


def fit_gp(
    points: FloatArray,
    values: FloatArray,
    generator: np.random.Generator,
    *,
    kernel: str = "auto",
    degree: int = 1,
    noise: FloatArray | None = None,
    warm_start: GaussianProcess | None = None,
    start_count: int = 3,
    search: HyperparameterSearch | None = None,
) -> GaussianProcess:
    """Fit one process to outputs that share its length scales.

    Args:
        points: Inputs in any units, shape (runs, inputs).
        values: Finite values in any units, shape (runs, outputs) or (runs,).
        kernel: A key of `KERNELS`, or "auto" for the one of highest posterior density.
        degree: Of the polynomial trend, up to 2. It is lowered if the runs are too few.
        noise: The known noise variances of a single output, (runs,). A nugget is still fitted.
        warm_start: An earlier fit, whose hyperparameters are the first start.
        start_count: The number of starts. With `warm_start` and 1, only its kernel is tried.
    """
    values, search = values.reshape(len(points), -1), search or HyperparameterSearch()
    standardisation = Standardisation(points, values, degree, noise)
    posterior, kernels = standardisation.posterior, list(KERNELS) if kernel == "auto" else [kernel]
    if not find_varying_columns(values).any():
        theta = search.build_start(posterior, 0, generator)
        return standardisation.build_process(kernels[0], theta)
    optima = search.find_optima(posterior, kernels, start_count - bool(warm_start), generator)
    if warm_start:
        kernel = warm_start.kernel if kernel == "auto" else kernel
        theta = standardisation.extract_theta(warm_start)
        optima.append(search.optimise(posterior, kernel, [theta]))
    best = min(optima, key=lambda optimum: optimum.cost)
    return standardisation.build_process(best.kernel, best.theta)
