"""`emulator=heteroscedastic`: a Gaussian process for the mean, and one for the log noise variance.

The noise is learnt from replicates and single runs alike, or taken from the output
``<name>_variance`` or ``<name>_std`` where the solver reports one. Replicates are collapsed to
their means, so the cost is that of the distinct points (Binois, Gramacy and Ludkovski 2018).
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import digamma, polygamma

from fabneso_plus.errors import MethodError
from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.core.emulator import Emulator, Prediction, TrainingData
from fabneso_plus.uq.emulators.component_emulator import ComponentEmulator, fit_output_basis
from fabneso_plus.uq.emulators.kinds import gp
from fabneso_plus.uq.gp.fitting import fit_gp
from fabneso_plus.uq.gp.process import GaussianProcess
from fabneso_plus.uq.gp.replicates import ReplicateGroups
from fabneso_plus.uq.gp.warping import optimise_warping, warp_inputs

_MAX_COMPONENTS = 16
_MIN_NOISE = 1e-10
# Noisy runs cannot show how smooth a function is, and the smoothest kernel is overconfident.
_fit_process = partial(fit_gp, kernel="matern52", degree=0)

check_request = gp.check_request


@dataclass(frozen=True)
class HeteroscedasticProcess(Emulator):
    """An emulator of one standardised value.

    Attributes:
        mean: Fitted to the average at each distinct point, warped by `warping`.
        log_noise: The log variance of one run, at the same points unwarped.
        group_indices: The distinct point of each run.
        source: What the noise was estimated from.
    """

    mean: GaussianProcess
    warping: FloatArray
    log_noise: GaussianProcess
    group_indices: IntArray
    source: str

    def predict(self, points: FloatArray) -> Prediction:
        mean, variance = self.mean.predict(warp_inputs(points, self.warping))
        return Prediction(mean, variance + _compute_lognormal_mean(self.log_noise.predict(points)))

    def predict_mean(self, points: FloatArray) -> FloatArray:
        return self.mean.predict_mean(warp_inputs(points, self.warping))

    def predict_variance_components(self, points: FloatArray) -> dict[str, FloatArray]:
        nugget = self.mean.noise_variances
        return {
            "emulator": np.maximum(
                self.mean.predict(warp_inputs(points, self.warping)).variance - nugget, 0
            ),
            "noise": _compute_lognormal_mean(self.log_noise.predict(points)) + nugget,
        }

    def cross_validate(self) -> Prediction:
        """Leave out all the runs of a point together, from both processes."""
        mean, variance = _predict_leave_one_out(self.mean)
        variance = variance + _compute_lognormal_mean(_predict_leave_one_out(self.log_noise))
        return Prediction(mean[self.group_indices], variance[self.group_indices])

    def describe(self) -> dict[str, Any]:
        return {"noise_from": self.source, "distinct_points": len(self.mean.points)}


@dataclass(frozen=True)
class HeteroscedasticEmulator(ComponentEmulator):
    """What the components of a noisy profile leave out is noise too."""

    def predict_variance_components(self, points: FloatArray) -> dict[str, FloatArray]:
        zeros = np.zeros((len(points), len(self.components.mean)))
        parts = super().predict_variance_components(points) or {
            "emulator": zeros,
            "noise": zeros,
        }
        return parts | {"noise": parts["noise"] + self.components.truncation_variance}


def get_reported_variances(training: TrainingData) -> FloatArray | None:
    """Return the solver's own variance of each value, (runs, values), if it reports one."""
    for name, power in ((f"{training.name}_variance", 1), (f"{training.name}_std", 2)):
        if (reported := training.outputs.get(name)) is None:
            continue
        if reported.shape != training.values.shape or (reported < 0).any():
            raise MethodError(
                f"The output {name} is taken for the solver's noise in {training.name}, so it must "
                "have the same shape and never be negative. Correct it, or give it another name."
            )
        return reported**power
    return None


def fit(training: TrainingData, generator: np.random.Generator) -> HeteroscedasticEmulator:
    replicates, reported = (
        ReplicateGroups.from_points(training.points),
        get_reported_variances(training),
    )
    components = fit_output_basis(training.values, _MAX_COMPONENTS)
    columns = components.compute_scores(training.values).T
    if reported is None or not reported.any():
        groups = [
            NoiseFitter().fit_unknown_noise(replicates, scores, generator) for scores in columns
        ]
    else:
        pairs = zip(columns, (reported @ components.projection**2).T, strict=True)
        groups = [
            NoiseFitter().fit_reported_noise(replicates, scores, noise, generator)
            for scores, noise in pairs
        ]
    return HeteroscedasticEmulator(components, tuple(groups), len(training.points))


def _compute_lognormal_mean(logarithm: Prediction) -> FloatArray:
    # Far from the runs the log-normal's mean would explode, though no run suggests it.
    return np.exp(logarithm.mean + np.minimum(logarithm.variance, 2.0) / 2)


def _get_noise_variances(process: GaussianProcess) -> FloatArray:
    return np.reshape(process.noise, (-1, 1)) * process.variances


def _predict_leave_one_out(process: GaussianProcess) -> Prediction:
    """Predict each point from the others, without the noise that is known of its own value."""
    mean, variance = process.cross_validate()
    return Prediction(mean, np.maximum(variance - _get_noise_variances(process), 0))


@dataclass(frozen=True)
class NoiseFitter:
    """`max_log_increase` limits how far one outlier raises the log variance in an iteration."""

    iteration_count: int = 4
    warping_iteration_count: int = 2
    max_log_increase: float = 8.0

    def fit_reported_noise(
        self,
        replicates: ReplicateGroups,
        scores: FloatArray,
        reported: FloatArray,
        generator: np.random.Generator,
    ) -> HeteroscedasticProcess:
        """Smooth the reported variances, which are noisy too. A nugget covers what they miss."""
        # A Monte Carlo run that scored nothing reports no variance, which it cannot really know.
        floor = reported[reported > 0].min(initial=np.inf) if reported.any() else _MIN_NOISE
        logarithms = np.log(np.maximum(replicates.compute_means(reported), floor))
        log_noise = _fit_process(replicates.points, logarithms, generator)
        noise = (
            _compute_lognormal_mean(log_noise.predict(replicates.points))[:, 0] / replicates.counts
        )
        mean = _fit_process(
            replicates.points, replicates.compute_means(scores), generator, noise=noise
        )
        warping = np.zeros(replicates.points.shape[1])
        for _ in range(self.warping_iteration_count):
            mean, warping = _refit_mean(mean, warping, replicates.points, noise, generator)
        return HeteroscedasticProcess(
            mean, warping, log_noise, replicates.group_indices, "the solver's own estimate"
        )

    def fit_unknown_noise(
        self, replicates: ReplicateGroups, scores: FloatArray, generator: np.random.Generator
    ) -> HeteroscedasticProcess:
        """Alternate between the mean given the noise, and the noise given the residuals."""
        points, averages = replicates.points, replicates.compute_means(scores)
        scatter = replicates.compute_sums((scores - averages[replicates.group_indices]) ** 2)
        mean, log_noise = _fit_process(points, averages, generator, start_count=2), None
        mean = replace(mean, nugget=0.0, noise=mean.nugget)
        warping = np.zeros(points.shape[1])
        for _ in range(self.iteration_count):
            squares, dofs = _compute_residual_squares(mean, replicates.counts)
            dofs = dofs + replicates.counts - 1
            estimates = np.maximum((squares + scatter) / dofs, _MIN_NOISE)
            targets, errors = self._build_targets(estimates, dofs, log_noise)
            log_noise = _fit_process(
                points, targets, generator, noise=errors, warm_start=log_noise, start_count=1
            )
            log_noise = replace(log_noise, nugget=0.0)
            noise = np.maximum(np.exp(log_noise.predict_mean(points)[:, 0]), _MIN_NOISE)
            mean, warping = _refit_mean(mean, warping, points, noise / replicates.counts, generator)
            mean = replace(mean, nugget=_MIN_NOISE)
        assert log_noise is not None
        source = "replicates" if replicates.counts.max() > 1 else "single runs"
        return HeteroscedasticProcess(mean, warping, log_noise, replicates.group_indices, source)

    def _build_targets(
        self, estimates: FloatArray, dofs: FloatArray, previous: GaussianProcess | None
    ) -> tuple[FloatArray, FloatArray]:
        """Approximate chi-squared estimates as normal log variances and their variances.

        Logarithms find the rough size at once but waste information, which Fisher scoring does not.
        """
        if previous is None:
            half = np.maximum(dofs, 1) / 2
            return np.log(estimates) - digamma(half) + np.log(half), polygamma(1, half)
        current = previous.predict_mean(previous.points)[:, 0]
        return current + np.minimum(
            estimates / np.exp(current) - 1, self.max_log_increase
        ), 2 / dofs


def _refit_mean(
    mean: GaussianProcess,
    warping: FloatArray,
    points: FloatArray,
    noise: FloatArray,
    generator: np.random.Generator,
) -> tuple[GaussianProcess, FloatArray]:
    """Counts and rates are often steepest where they are least noisy, which warping allows for."""
    warping = optimise_warping(mean, points, warping)
    warped = warp_inputs(points, warping)
    return _fit_process(
        warped, mean.values, generator, noise=noise, warm_start=mean, start_count=1
    ), warping


def _compute_residual_squares(
    mean: GaussianProcess, counts: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Return each point's squared residual, and the degree of freedom that the fit leaves it."""
    left_out = mean.cross_validate()
    dofs = np.clip(_get_noise_variances(mean) / left_out.variance, 1e-3, 1.0)[:, 0]
    return counts * (dofs * (mean.values - left_out.mean)[:, 0]) ** 2, dofs
