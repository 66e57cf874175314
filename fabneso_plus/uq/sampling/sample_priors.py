"""Priors that take their shape from samples, such as those of a posterior or an NROY space."""

from dataclasses import dataclass, replace

import numpy as np

from fabneso_plus.errors import InputError
from fabneso_plus.uq.core.arrays import BoolArray, FloatArray, IntArray
from fabneso_plus.uq.core.constraints import SampleRegion
from fabneso_plus.uq.core.dependence import ScoreMixture
from fabneso_plus.uq.core.distributions import Distribution
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.core.truncation import truncate_space
from fabneso_plus.uq.sampling.mixture import MixtureEstimator, StudentMixture


class _GaussianMixture(StudentMixture):
    @property
    def degrees_of_freedom(self) -> int:
        return 1_000_000


class _GaussianMixtureEstimator(MixtureEstimator):
    def _estimate_moments(self, points: FloatArray, masses: FloatArray) -> StudentMixture:
        fitted = super()._estimate_moments(points, masses)
        return _GaussianMixture(fitted.weights, fitted.means, fitted.cholesky_factors)


@dataclass(frozen=True)
class SamplePriorEstimator:
    """Fits a marginal to each column, and then a Gaussian mixture to their normal scores.

    Attributes:
        tail_fraction: A support extends beyond the extreme sample by that sample's distance from
            this quantile: far for a Gaussian tail, and little for a sharp edge.
        min_log_density_gain: Per sample, for a skewed marginal to replace the truncated normal,
            under which a linear ridge stays linear.
        region_log_margin: A region extends to this log density below that of every sample.
        min_region_fraction: A region is enlarged to this fraction of its bounding box's
            probability, which bounds the cost of rejection sampling.
        max_region_fraction: A region that holds more of its box is replaced by the box.
        max_strata: Integers with more combinations are fitted as if they were continuous.
    """

    mixture: MixtureEstimator = _GaussianMixtureEstimator(max_iterations=30, max_points=5000)  # noqa: RUF009
    tail_fraction: float = 0.01
    min_log_density_gain: float = 0.02
    region_log_margin: float = 1.0
    min_region_fraction: float = 0.01
    max_region_fraction: float = 0.9
    max_strata: int = 40

    def fit_prior(
        self, space: ParameterSpace, columns: IntArray, samples: FloatArray
    ) -> ParameterSpace:
        """Return `space` with the joint distribution of `samples`, (n, columns), in `columns`.

        A column keeps its bounds in `space` if every sample respects them.
        """
        marginals = list(space.distributions)
        for column, values in zip(columns, samples.T, strict=True):
            if not np.ptp(values) and not marginals[column].is_integer:
                name = space.names[column]
                raise InputError(f"every sample has {name}={values[0]:g}. Fix {name} instead.")
            marginals[column] = self._fit_marginal(marginals[column], values)
        retained = []
        for mixture in space.dependences:
            if not (is_replaced := np.isin(mixture.columns, columns)).any():
                retained.append(mixture)
            elif not is_replaced.all():
                name = space.names[mixture.columns[is_replaced.argmin()]]
                raise InputError(f"there is no column {name}, which is correlated with others.")
        space = replace(space, distributions=tuple(marginals))
        return replace(space, dependences=(*retained, self._fit_scores(space, columns, samples)))

    def restrict_prior(
        self, space: ParameterSpace, samples: FloatArray
    ) -> tuple[ParameterSpace, float]:
        """Condition `space` on the region of `samples` (n, parameters); return its probability too.

        Within the region the density keeps its shape, so a posterior inside it is unchanged.
        """
        box, fraction = space, 1.0
        if not space.dependences:
            truncated, fraction = truncate_space(space, samples)
            box = replace(space, distributions=truncated.distributions)
        columns = np.arange(space.dimension)
        mixture = self._fit_scores(box, columns, samples)
        draws = box.draw_samples(4000, create_generator(0, "region"))
        own, others = (
            mixture.compute_log_copula_density(box.compute_scores(points, columns))
            for points in (samples, draws)
        )
        limit = np.quantile(others, 1 - min(self.min_region_fraction / box.feasible_fraction, 1))
        threshold = float(min(own.min() - self.region_log_margin, limit))
        if np.mean(others >= threshold) < self.max_region_fraction:
            box = replace(box, region=SampleRegion(mixture, threshold))
        return box, fraction * box.feasible_fraction / space.feasible_fraction

    def _fit_marginal(self, declared: Distribution, values: FloatArray) -> Distribution:
        if declared.is_integer:
            return declared
        low, high = float(values.min()), float(values.max())
        level = min(max(self.tail_fraction, 3 / len(values)), 0.5)
        inner_low, inner_high = np.quantile(values, [level, 1 - level]).tolist()
        min_padding = (high - low) / len(values)
        lower = low - max(inner_low - low, min_padding)
        upper = high + max(high - inner_high, min_padding)
        # The sign of the samples is kept, as a solver may require it.
        lower = max(lower, low / 2) if low > 0 else lower
        upper = min(upper, high / 2) if high < 0 else upper
        if has_bounds := declared.bounds[0] <= low and high <= declared.bounds[1]:
            lower, upper = max(lower, declared.bounds[0]), min(upper, declared.bounds[1])
        mean, std = float(values.mean()), float(values.std())
        centre = (mean - lower) / (upper - lower)
        size = max(centre * (1 - centre) * ((upper - lower) / std) ** 2 - 1, 0.1)
        shapes = (max(centre * size, 1.0), max((1 - centre) * size, 1.0))
        skewed = [Distribution("beta", (*shapes, lower, upper))]
        if lower > 0:
            skewed.append(Distribution("loguniform", (lower, upper)))
            mu, sigma = float(np.log(values).mean()), float(np.log(values).std())
            limits = np.exp(mu + np.array([-6, 6]) * sigma)
            if not has_bounds or declared.bounds[0] <= limits[0] < limits[1] <= declared.bounds[1]:
                skewed.append(Distribution("lognormal", (mu, sigma)))

        def score_marginal(marginal: Distribution) -> float:
            return float(marginal.compute_log_density(values).mean())

        normal = Distribution("truncnormal", (mean, std, lower, upper))
        best = max(skewed, key=score_marginal)
        is_better = score_marginal(best) > score_marginal(normal) + self.min_log_density_gain
        return best if is_better else normal

    def _fit_scores(
        self, space: ParameterSpace, columns: IntArray, samples: FloatArray
    ) -> ScoreMixture:
        generator = create_generator(0, "sample prior")
        points = np.zeros((len(samples), space.dimension))
        points[:, columns] = samples = np.where(space.is_integer[columns], samples.round(), samples)
        is_discrete = space.is_integer[columns]
        if len(np.unique(samples[:, is_discrete], axis=0)) > self.max_strata:
            is_discrete = np.isin(columns, list(space.choices))
        # Any other integer stands for its whole interval of probability.
        jittered = columns[space.is_integer[columns] & ~is_discrete]
        points[:, jittered] += generator.uniform(-0.5, 0.5, (len(points), len(jittered)))
        # A sample on a bound would have an extreme score.
        limit = np.sqrt(2 * np.log(len(samples))) + 1.5
        scores = space.compute_scores(points, columns)
        scores = np.where(np.abs(scores) > 7.5, np.sign(scores) * limit, scores)
        if not is_discrete.any():
            fitted = self.mixture.fit_mixture(scores, np.ones(len(scores)), generator)
            return ScoreMixture(columns, fitted.weights, fitted.means, fitted.cholesky_factors)
        level_counts = np.ptp(space.bounds[:, columns[is_discrete]], axis=0) + 1
        return ScoreMixture(
            columns, *self._fit_strata(scores, is_discrete, level_counts, generator)
        )

    def _fit_strata(
        self,
        scores: FloatArray,
        is_discrete: BoolArray,
        level_counts: FloatArray,
        generator: np.random.Generator,
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return weights, means and factors, fitted to each combination of the discrete columns.

        Components are narrow in those columns, so a combination keeps its frequency, even 0.
        """
        discrete, continuous = np.flatnonzero(is_discrete), np.flatnonzero(~is_discrete)
        centres, labels = np.unique(scores[:, discrete], axis=0, return_inverse=True)
        weights, means, factors = [], [], []
        for label, centre in enumerate(centres):
            rows = scores[labels.ravel() == label][:, continuous]
            if len(continuous) and len(np.unique(rows, axis=0)) > len(continuous) + 2:
                fitted = self.mixture.fit_mixture(rows, np.ones(len(rows)), generator)
            else:
                spread = np.diag(scores[:, continuous].std(axis=0) / 2 + 1e-9)
                fitted = StudentMixture(np.ones(1), rows.mean(axis=0)[None], spread[None])
            mean = np.empty((len(fitted.weights), len(is_discrete)))
            mean[:, discrete], mean[:, continuous] = centre, fitted.means
            factor = np.zeros((*mean.shape, len(is_discrete)))
            factor[:, continuous[:, None], continuous] = fitted.cholesky_factors
            # A tenth of each level's interval of probability, converted to normal scores.
            factor[:, discrete, discrete] = (
                np.sqrt(2 * np.pi * np.exp(centre**2)) / level_counts / 10
            )
            weights.append(fitted.weights * len(rows) / len(scores))
            means.append(mean)
            factors.append(factor)
        return np.concatenate(weights), np.concatenate(means), np.concatenate(factors)


def find_correlated_pair(
    points: FloatArray, min_correlation: float = 0.4
) -> tuple[int, int, float] | None:
    """Return the columns and rank correlation of the most correlated pair of (n, parameters).

    Return None unless it exceeds `min_correlation` and about four standard errors.
    """
    from scipy.stats import rankdata

    points = np.unique(points, axis=0)
    if len(points) < 2 or len(columns := np.flatnonzero(np.ptp(points, axis=0) > 0)) < 2:
        return None
    matrix = np.triu(np.corrcoef(rankdata(points[:, columns], axis=0), rowvar=False), 1)
    first, second = np.unravel_index(np.abs(matrix).argmax(), matrix.shape)
    score = np.arctanh(min(abs(matrix[first, second]), 1 - 1e-9)) * max(len(points) - 3, 0) ** 0.5
    is_significant = score > np.sqrt(14 + 4 * np.log(len(columns)))
    if not is_significant or abs(matrix[first, second]) < min_correlation:
        return None
    return int(columns[first]), int(columns[second]), float(matrix[first, second])
