"""The implausibility of predicted values with respect to one output's observations."""

import math
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.core.observations import Observations
from fabneso_plus.uq.core.simulator import Runs


@dataclass(frozen=True)
class ObservationTarget:
    """The observed values of one output. Every array has shape (values,).

    Attributes:
        columns: The indices of the values in the flattened output.
        bonferroni_factor: Divides the implausibility, to correct for multiple comparisons.
        emulator_margin: The minimum weight of the emulator's standard deviation. In quadrature
            alone, a small one has no effect, and every wave would erode the true set's boundary.
    """

    output: str
    columns: IntArray
    values: FloatArray
    half_width: FloatArray
    noise_variance: FloatArray
    discrepancy_variance: FloatArray
    bonferroni_factor: float
    emulator_margin: float = 2 / 3

    def __getitem__(self, indices: IntArray) -> ObservationTarget:
        names = ("columns", "values", "half_width", "noise_variance", "discrepancy_variance")
        return replace(self, **{name: getattr(self, name)[indices] for name in names})

    @property
    def variance(self) -> FloatArray:
        return self.noise_variance + self.discrepancy_variance

    def extract_values(self, runs: Runs) -> FloatArray:
        """Return the observed values of the output, shape (runs, values)."""
        return runs.stack_outputs([self.output])[:, self.columns]

    def compute_distances(self, values: FloatArray) -> FloatArray:
        return np.maximum(np.abs(values - self.values) - self.half_width, 0.0)

    def compute_pointwise(self, mean: FloatArray, variance: FloatArray | float) -> FloatArray:
        """Return the implausibility (n, values) of predictions of that shape."""
        std = np.maximum(
            np.sqrt(self.variance + variance),
            np.sqrt(self.variance) + self.emulator_margin * np.sqrt(variance),
        )
        # An exact interval has zero variance, and the result must still be finite.
        std += 1e-14 * (np.abs(self.values) + self.half_width) + 1e-300
        return self.compute_distances(mean) / (std * self.bonferroni_factor)

    def compute_maximum(self, mean: FloatArray, variance: FloatArray | float = 0.0) -> FloatArray:
        """Return the maximum implausibility over the values, shape (n,)."""
        return self.compute_pointwise(mean, variance).max(axis=1)


def build_targets(
    observations: Observations, cutoff: float, free_comparisons: int = 3, max_free_outputs: int = 10
) -> tuple[ObservationTarget, ...]:
    """Return a target per output, with the false-rejection risk of `free_comparisons` values.

    More than `max_free_outputs` outputs divide that risk between them.
    """
    output_count = len(observations.names)
    family_size = output_count if output_count > max_free_outputs else 1
    tail, targets = math.erfc(cutoff / math.sqrt(2)) / 2, []
    for observed in observations:
        columns = observations.slices[observed.output]
        risk = free_comparisons / (observed.size * family_size)
        target = ObservationTarget(
            output=observed.output,
            columns=np.flatnonzero(observed.is_present),
            values=observations.values[columns],
            half_width=observations.half_width[columns],
            noise_variance=observations.noise_variance[columns],
            discrepancy_variance=observations.discrepancy_variance[columns],
            bonferroni_factor=-NormalDist().inv_cdf(risk * tail) / cutoff if risk < 1 else 1.0,
        )
        if not target.half_width[target.variance == 0].all():
            raise observed.build_error(
                "a value with zero error gives an NROY space of zero volume. "
                "Set noise_std, discrepancy_std or an interval."
            )
        targets.append(target)
    return tuple(targets)
