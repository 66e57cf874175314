"""The likelihood through an emulator of the outputs, widened by the emulator's variance."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np

from fabneso_plus.uq.calibration.full_metric_gp import (
    FullMetricFitter,
    FullMetricGP,
    KernelParameters,
)
from fabneso_plus.uq.calibration.likelihood import ErrorModel, Likelihood, LikelihoodTerm
from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.core.emulator import Prediction
from fabneso_plus.uq.sampling.designs import select_farthest_points


@dataclass(frozen=True)
class EmulatorSettings:
    """The tuning parameters of the emulators of the outputs and of the log likelihood.

    Attributes:
        min_component_std: Components that vary by a smaller fraction of the noise are dropped.
        max_components: The limit on the principal components of each output.
        max_misfit_ratio: Residuals are clipped to this multiple of the initial design's median,
        min_clipped_chi_square: unless their chi-square is below this.
        basis_weight_power: Runs enter the basis with their misfit to this power as a weight.
        variance_floor_weight: The uncertainty is at least this times the reducible variance over
            the irreducible, since a uniformly poor emulator shows no spread.
    """

    min_component_std: float = 3e-3
    max_components: int = 100
    max_misfit_ratio: float = 3.0
    min_clipped_chi_square: float = 100.0
    basis_weight_power: float = -0.25
    variance_floor_weight: float = 0.3
    fitter: FullMetricFitter = field(default_factory=FullMetricFitter)


@dataclass(frozen=True)
class _ScoreEmulator:
    """One output's whitened residuals, as scores on an orthonormal basis (scores, values).

    The last score is the constant `remainder`: the part of the data outside the span of the runs.
    """

    term: LikelihoodTerm
    basis: FloatArray
    remainder: float
    groups: dict[str, FullMetricGP]
    error_model: ErrorModel
    noise_variance: float

    @cached_property
    def nuggets(self) -> FloatArray:
        nuggets = [gp.process.noise_variances for gp in self.groups.values()]
        return np.concatenate([*nuggets, [0.0]]) / self.noise_variance

    def predict_mean(self, positions: FloatArray) -> FloatArray:
        return self.stack_means(
            [gp.predict_mean(positions) for gp in self.groups.values()], len(positions)
        )

    def predict(self, positions: FloatArray) -> Prediction:
        """Return the scores' means, and their variances relative to the noise variance."""
        parts = [gp.predict(positions) for gp in self.groups.values()]
        variances = np.column_stack([*(part.variance for part in parts), np.zeros(len(positions))])
        means = self.stack_means([part.mean for part in parts], len(positions))
        return Prediction(means, variances / self.noise_variance)

    def stack_means(self, means: list[FloatArray], row_count: int) -> FloatArray:
        return np.column_stack([*means, np.full(row_count, self.remainder)])

    def compute_log_likelihood(self, means: FloatArray, variances: FloatArray) -> FloatArray:
        if len(noise := self.error_model.noise) > 1:
            # Larger residuals imply a larger noise, relative to which the variances are smaller.
            implied = (means**2).sum(axis=1, keepdims=True) / len(self.term.values)
            variances = (
                variances * self.noise_variance / implied.clip(self.noise_variance, noise.max())
            )
        log_determinants = np.log(1 + variances).sum(axis=-1)
        scores = means / np.sqrt(1 + variances)
        return self.error_model.compute_log_density(scores) - log_determinants / 2

    def sum_reducible_variance(self, variances: FloatArray) -> FloatArray:
        return ((variances - self.nuggets) / (1 + self.nuggets)).sum(axis=1)


class OutputEmulator:
    """Fitted to successful runs: positions (runs, d) and predictions (runs, values).

    Its methods take positions (n, d), and return shape (n,) unless they state another.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        positions: FloatArray,
        predictions: FloatArray,
        settings: EmulatorSettings | None = None,
        warm_starts: Mapping[str, KernelParameters] | None = None,
    ) -> None:
        self._settings = settings = settings or EmulatorSettings()
        self._run_count, dimension = positions.shape
        residuals = [term.compute_residuals(predictions) for term in likelihood.terms]
        best, chi_squares = int(likelihood(predictions).argmax()), np.zeros(self._run_count)
        for term, rows in zip(likelihood.terms, residuals, strict=True):
            chi_squares += (rows**2).sum(axis=1) / term.error_model.estimate_noise(rows[best])
        self._best_chi_square = chi_squares[best]
        # A diverging run would set the scale of the whole emulator, so it is shrunk. It moves
        # towards the best run, since moving it towards the data would fit their noise.
        ceiling = settings.max_misfit_ratio**2 * float(np.median(chi_squares[: 4 * dimension + 4]))
        ceiling = max(ceiling, chi_squares[best], settings.min_clipped_chi_square)
        shrinkage = np.sqrt(ceiling / np.maximum(chi_squares, ceiling))[:, None]
        misfits = np.maximum(np.minimum(chi_squares, ceiling) - chi_squares[best], 0.0) + dimension
        misfits /= misfits.max()
        residuals = [rows[best] + shrinkage * (rows - rows[best]) for rows in residuals]
        self._outputs = [
            _fit_scores(term, positions, rows, best, misfits, settings, warm_starts or {})
            for term, rows in zip(likelihood.terms, residuals, strict=True)
        ]
        self.kernel_parameters = {
            name: gp.parameters for output in self._outputs for name, gp in output.groups.items()
        }

    def compute_log_likelihood(self, positions: FloatArray) -> FloatArray:
        """Return the log of the likelihood's expectation under the emulator."""
        terms = [out.compute_log_likelihood(*out.predict(positions)) for out in self._outputs]
        return np.sum(terms, axis=0)

    def compute_plugin_log_likelihood(self, positions: FloatArray) -> FloatArray:
        """Return the log likelihood if the emulator's mean and nugget were exact."""
        terms = [
            output.compute_log_likelihood(output.predict_mean(positions), output.nuggets)
            for output in self._outputs
        ]
        return np.sum(terms, axis=0)

    def cross_validate(self) -> FloatArray:
        """Return the leave-one-out prediction of each run's log likelihood, shape (runs,)."""
        total = np.zeros(self._run_count)
        for output in self._outputs:
            means = [gp.process.cross_validate().mean for gp in output.groups.values()]
            total += output.error_model.compute_log_density(output.stack_means(means, len(total)))
        return total

    def compute_exploration_density(self, positions: FloatArray, peak: float) -> FloatArray:
        """Return the plug-in log likelihood minus `peak`, tempered by the local variance.

        The components' errors are correlated, so their product would exclude an unvisited mode
        too readily. Their total gives such a mode about the mass of a known one.
        """
        plugin, variance, chi_squares = np.zeros((3, len(positions)))
        for output in self._outputs:
            means, variances = output.predict(positions)
            plugin += output.compute_log_likelihood(means, output.nuggets)
            variance += output.sum_reducible_variance(variances)
            chi_squares += (means**2 / (1 + output.nuggets)).sum(axis=1) / output.noise_variance
        dimension = positions.shape[1]
        temperature, deficit = 1 + 2 * variance / dimension, np.minimum(plugin - peak, 0.0)
        # Inferred errors flatten the likelihood's tails, but the emulator's error can explain no
        # more than its own fraction of chi-square.
        tempered = np.minimum(deficit, (self._best_chi_square - chi_squares) / 2) / temperature
        return np.maximum(deficit, tempered) - (dimension + 1) / 2 * np.log(temperature)

    def predict_residuals(self, positions: FloatArray) -> FloatArray:
        """Return the expected residuals in units of the noise, shape (n, scores)."""
        parts = [out.predict_mean(positions) / out.noise_variance**0.5 for out in self._outputs]
        return np.hstack(parts)

    def predict_variance(self, positions: FloatArray) -> FloatArray:
        """Return the total variance of those residuals that further runs could remove."""
        terms = [out.sum_reducible_variance(out.predict(positions)[1]) for out in self._outputs]
        return np.sum(terms, axis=0)

    def predict_values(self, positions: FloatArray) -> FloatArray:
        """Return predictions (n, values), shrunk towards the data by the solver's noise."""
        parts = []
        for output in self._outputs:
            scores = output.predict_mean(positions) / np.sqrt(1 + output.nuggets)
            parts.append(output.term.reconstruct_predictions(scores @ output.basis))
        return np.hstack(parts)

    def estimate_uncertainty(self, samples: FloatArray) -> float:
        """Return the std over posterior samples of the change in log density from the variance."""
        change, reducible, irreducible = np.zeros(len(samples)), 0.0, 0.0
        for output in self._outputs:
            means, variances = output.predict(samples)
            change += output.compute_log_likelihood(means, variances)
            change -= output.compute_log_likelihood(means, output.nuggets)
            reducible += (variances - output.nuggets).sum(axis=1).mean()
            irreducible += (1 + output.nuggets).sum()
        floor = self._settings.variance_floor_weight * reducible / irreducible
        return float(max(change.std(), min(floor, 10.0)))

    def select_batch(self, candidates: FloatArray, count: int) -> list[int]:
        """Greedily select the rows that most reduce the variance integrated over `candidates`."""
        covariances, nuggets = [], []
        for output in self._outputs:
            for gp in output.groups.values():
                scale = gp.process.variances.sum() / output.noise_variance
                covariances.append(scale * gp.predict_covariance(candidates))
                nuggets.append(scale * gp.process.nugget)
        variances = sum((c.diagonal().clip(0) for c in covariances), np.zeros(len(candidates)))
        # Relative reductions keep the most uncertain candidates from taking every run.
        weights = 1 / (variances + np.median(variances) + sum(nuggets) + 1e-12)
        selected: list[int] = []
        for _ in range(count):
            gains = np.zeros(len(candidates))
            for covariance, nugget in zip(covariances, nuggets, strict=True):
                gains += weights @ covariance**2 / (covariance.diagonal().clip(0) + nugget)
            gains[selected] = -1
            selected.append(int(gains.argmax()))
            for covariance, nugget in zip(covariances, nuggets, strict=True):
                condition_covariance(covariance, selected[-1], nugget)
        return selected


def select_training_rows(
    positions: FloatArray, log_likelihoods: FloatArray, max_count: int
) -> IntArray:
    """Return the successful rows; if too many, the best and a space-filling quarter."""
    ranked = np.argsort(-log_likelihoods, kind="stable")[: int((log_likelihoods > -np.inf).sum())]
    best, rest = np.split(ranked, [3 * max_count // 4])
    others = select_farthest_points(positions[rest], max_count // 4, positions[best])
    return np.sort(np.append(best, rest[others]))


def condition_covariance(covariance: FloatArray, index: int, nugget: float) -> None:
    """Update `covariance` (n, n) in place for a run at point `index`."""
    column = covariance[index].copy()
    # The last term keeps rounding errors from growing once almost no variance is left.
    total = max(column[index], 0.0) + nugget + 1e-6 * np.abs(column).max()
    covariance -= np.outer(column, column / total)


def _fit_scores(
    term: LikelihoodTerm,
    positions: FloatArray,
    residuals: FloatArray,
    best_index: int,
    misfits: FloatArray,
    settings: EmulatorSettings,
    warm_starts: Mapping[str, KernelParameters],
) -> _ScoreEmulator:
    best, noise = residuals[best_index], term.error_model.estimate_noise(residuals[best_index])
    offsets = (residuals - best) * (misfits[:, None] / misfits.min()) ** settings.basis_weight_power
    directions, singular_values, _ = np.linalg.svd(offsets.T, full_matrices=False)
    cutoff = max(settings.min_component_std * noise**0.5, 1e-13 * singular_values[0])
    basis = directions.T[: min(int((singular_values > cutoff).sum()), settings.max_components)]
    scores, groups = residuals @ basis.T, {}
    # The solver's own noise cannot much exceed the misfit of its best run.
    max_noise = (best @ best + noise) * len(scores) ** (2 / len(term.values))
    for start, stop in pairwise((0, positions.shape[1] + 2, settings.max_components)):
        if start < len(basis):
            name, columns = f"{term.output} from {start}", scores[:, start:stop]
            max_nugget = max_noise / columns.var(axis=0).sum()
            warm_start = warm_starts.get(name)
            groups[name] = settings.fitter.fit(positions, columns, misfits, warm_start, max_nugget)
    remainder = best - scores[best_index] @ basis
    norm = float(np.linalg.norm(remainder))
    basis = np.vstack([basis, remainder / (norm or 1.0)])
    error_model = term.error_model.project_onto_basis(best, basis)
    return _ScoreEmulator(term, basis, norm, groups, error_model, noise)
