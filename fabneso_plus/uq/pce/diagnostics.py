"""Checks on a fitted expansion: its error, and whether its runs cover the prior."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fabneso_plus.uq.core.arrays import BoolArray, FloatArray
from fabneso_plus.uq.core.diagnostics import Diagnostic, check_upper_limit
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.core.truncation import compute_spanned_fractions
from fabneso_plus.uq.pce.analysis import MAX_SOUND_ERROR, PceResult
from fabneso_plus.uq.pce.validation import ValidatedExpansion
from fabneso_plus.uq.sampling.failure_region import FailureRegionModel


@dataclass(frozen=True)
class PceValidator:
    """The thresholds of a sound expansion.

    Attributes:
        tolerance: The user's limit on the unexplained fraction of an output's variance.
        max_value_error: The limit at single values of a profile, which rest on less evidence.
        max_unsampled_fraction: Of one parameter's prior, beyond the outermost successful runs.
            There is a warning from `min_unsampled_fraction`, or 8 average gaps if that is more.
        max_failure_fraction: Of the prior, in a region where the solver fails.
        min_information: In runs, for separating two parameters' effects from their interaction.
            It is checked from `min_confounding_runs`, as fewer can fall short by chance.
        high_dimension: From here, the number of parameters is the likely cause of a large error.
        jump_concentration: A jump is the likely cause if a tenth of at least `min_jump_runs` runs
            hold this fraction of the squared error. Normal errors give 0.44.
    """

    tolerance: float | None = None
    max_value_error: float = 0.05
    max_unsampled_fraction: float = 0.5
    min_unsampled_fraction: float = 0.1
    max_failure_fraction: float = 0.3
    min_information: float = 0.01
    min_confounding_runs: int = 9
    high_dimension: int = 10
    jump_concentration: float = 0.55
    min_jump_runs: int = 30

    def check_result(self, result: PceResult) -> Iterator[Diagnostic]:
        if result.method not in ("projection", "collocation"):
            yield from self._check_design(result)
        name, fit = max(result.fits.items(), key=lambda item: item[1].error)
        limit = self.tolerance or MAX_SOUND_ERROR
        names = [key for key, other in result.fits.items() if other.error > limit]
        if any(other.expansion.is_varying.any() for other in result.fits.values()) or names:
            yield check_upper_limit("validation_error", fit.error, limit, name, outputs=names)
        else:
            yield Diagnostic("constant_outputs", "info")
        for name, fit in result.fits.items():
            count = int(self.find_unreliable_values(fit).sum())
            if count and fit.error <= MAX_SOUND_ERROR:
                value = float(np.nanmax(fit.errors))
                yield Diagnostic(
                    "value_error", "warning", value, self.max_value_error, name, {"count": count}
                )

    def find_unreliable_values(self, fit: ValidatedExpansion) -> BoolArray:
        return np.nan_to_num(fit.errors) > self.max_value_error

    def infer_error_cause(self, fit: ValidatedExpansion) -> str | None:
        """Return "dimension", "jump" or None."""
        if fit.expansion.space.dimension >= self.high_dimension:
            return "dimension"
        errors = np.sort(fit.run_errors)[::-1]
        is_concentrated = errors[: len(errors) // 10].sum() > self.jump_concentration * errors.sum()
        return "jump" if len(errors) >= self.min_jump_runs and is_concentrated else None

    def _check_design(self, result: PceResult) -> Iterator[Diagnostic]:
        space, runs, points = result.space, result.runs, result.runs.successful.points
        fractions = 1 - compute_spanned_fractions(space, points)
        column, limit = fractions.argmax(), self.max_unsampled_fraction
        if (fraction := fractions[column]) >= min(
            max(self.min_unsampled_fraction, 8 / len(points)), limit
        ):
            details = {"range": np.sort(points[:, column])[[0, -1]].tolist()}
            name, is_error = space.names[column], fraction >= limit
            yield Diagnostic(
                "unsampled_range",
                "error" if is_error else "warning",
                fraction,
                limit,
                name,
                details,
            )
        if len(points) >= self.min_confounding_runs and space.dimension > 1:
            information, pair = _find_least_informed_pair(space, points)
            if information < self.min_information:
                yield Diagnostic(
                    "confounded_pair",
                    "error",
                    information,
                    self.min_information,
                    details={"pair": pair},
                )
        region = FailureRegionModel().fit(space.map_to_unit_cube(runs.points), runs.ok)
        if not region.is_empty:
            probes = create_generator(0, "failures").random((2000, space.dimension))
            fraction, limit = region.contains(probes).mean(), self.max_failure_fraction
            yield Diagnostic(
                "failure_region", "error" if fraction > limit else "warning", fraction, limit
            )


def _find_least_informed_pair(space: ParameterSpace, points: FloatArray) -> tuple[float, list[str]]:
    """Find the pair whose main effects and interaction the design separates worst.

    One-at-a-time scans confound them, and cross-validation on such a design cannot detect that.
    """
    linear = (space.map_to_unit_cube(points) - 0.5) * math.sqrt(12)
    first, second = np.triu_indices(space.dimension, 1)
    # The sums of u^i v^j for each pair make up the Gram matrix of 1, v, u and uv.
    sums = np.array(
        [[((linear**i).T @ linear**j)[first, second] for j in range(3)] for i in range(3)]
    )
    u_powers, v_powers = np.divmod(np.arange(4), 2)
    grams = sums[u_powers[:, None] + u_powers, v_powers[:, None] + v_powers].transpose(2, 0, 1)
    information = np.linalg.eigvalsh(grams)[:, 0]
    worst = information.argmin()
    return float(information[worst]), [space.names[first[worst]], space.names[second[worst]]]
