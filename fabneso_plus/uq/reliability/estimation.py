"""The probability of an emulated event, with the emulator's error and the sampling error.

Subset simulation locates the regions where the event is plausible. Importance sampling around
them then measures it, with an error that does not grow as the event becomes rarer.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.gp.kernels import compute_squared_distances
from fabneso_plus.uq.reliability.event import EmulatedEvent, combine_margins, map_normals_to_points
from fabneso_plus.uq.sampling.designs import sample_sobol
from fabneso_plus.uq.sampling.subset_simulation import SubsetSimulation

# Smaller probabilities are not resolved: unbounded priors are clipped at tails of 1e-12.
MIN_PROBABILITY = 1e-11


class ImportanceSample(NamedTuple):
    """Points (n, parameters) in normal space. `weights` (n,) sum to a set's probability.

    `mean` and `std` are the emulator's margins there, each of shape (n, responses).
    """

    normals: FloatArray
    weights: FloatArray
    mean: FloatArray
    std: FloatArray


class ProbabilityEstimate(NamedTuple):
    """`lower` and `upper` bound a 95% interval. `sampling_error` is a standard error."""

    probability: float
    lower: float
    upper: float
    sampling_error: float


def _create_subset_simulation() -> SubsetSimulation:
    return SubsetSimulation(
        chain_count=400, conditional_thinning=2, max_thinning=3, max_mixture_dimension=0
    )


@dataclass(frozen=True)
class RareEventSampler:
    """Draws from a mixture of unit normals, centred where the event is plausible.

    Attributes:
        exploration: The factor on the emulator's standard deviation in that search.
        defensive_fraction: Of the samples, from a centred normal that is wide enough to reach the
            event, in case the search has lost a region.
        min_axis_variance: Centres are projected onto the axes whose second moment exceeds this,
            since scatter along the others only adds variance to the weights.
        reference_count, realisation_count: Points and joint draws of the emulator for the interval.
    """

    subset_simulation: SubsetSimulation = field(default_factory=_create_subset_simulation)
    exploration: float = 1.5
    centre_count: int = 96
    defensive_fraction: float = 0.125
    min_axis_variance: float = 1.5
    reference_count: int = 400
    realisation_count: int = 400

    def draw_sample(
        self, event: EmulatedEvent, count: int, generator: np.random.Generator
    ) -> ImportanceSample:
        """Adapt the mixture once on a pilot sample, and return `count` weighted points."""
        dimension = event.surface.space.dimension

        def compute_score(unit: FloatArray, limit: float) -> FloatArray:
            # The further coordinates are the emulator's standardised errors.
            normals, errors = np.hsplit(ndtri(unit.clip(1e-15, 1 - 1e-15)), [dimension])
            mean, std = event.predict_margins(normals)
            return combine_margins(event.clauses, mean + self.exploration * std * errors)

        size = dimension + len(event.std_factors)
        subset = self.subset_simulation.sample_sublevel_set(
            compute_score, 0.0, size, MIN_PROBABILITY, generator
        )
        unit = subset.positions if len(subset.positions) else subset.best_position[None]
        seeds = ndtri(unit[:, :dimension].clip(1e-15, 1 - 1e-15))
        pilot = self._sample_mixture(event, seeds, np.ones(len(seeds)), 4096, generator)
        masses = pilot.weights * event.compute_probabilities(
            pilot.mean, self.exploration * pilot.std
        )
        if not masses.any():
            return pilot
        return self._sample_mixture(event, pilot.normals, masses, count, generator)

    def estimate_probability(
        self, event: EmulatedEvent, sample: ImportanceSample, generator: np.random.Generator
    ) -> ProbabilityEstimate:
        """Evaluate the emulator's mean on the sample, and joint draws of it where it is unsure."""
        is_event = combine_margins(event.clauses, sample.mean) < 0
        terms = sample.weights * is_event
        probability, error = float(terms.sum()), float(terms.std() * np.sqrt(len(terms)))
        totals = probability + error * generator.standard_normal(self.realisation_count)
        rows, weights = self.select_reference_points(event, sample, generator)
        if len(rows):
            margins = np.empty((self.realisation_count, len(rows), len(event.std_factors)))
            for column, covariance in enumerate(compute_covariances(event, sample.normals[rows])):
                values, vectors = np.linalg.eigh(covariance)
                noise = generator.standard_normal((self.realisation_count // 2, len(rows)))
                errors = (noise * np.sqrt(values.clip(0))) @ vectors.T
                margins[..., column] = sample.mean[rows, column] + np.vstack([errors, -errors])
            changes = (combine_margins(event.clauses, margins) < 0) - 1.0 * is_event[rows]
            totals += changes @ weights
        lower, upper = np.quantile(totals, [0.025, 0.975]).clip(0, 1).tolist()
        probability = min(probability, 1.0)
        return ProbabilityEstimate(
            probability, min(lower, probability), max(upper, probability), error
        )

    def select_reference_points(
        self, event: EmulatedEvent, sample: ImportanceSample, generator: np.random.Generator
    ) -> tuple[FloatArray, FloatArray]:
        """Resample the points that may be misclassified. Return their rows and new weights."""
        chance = event.compute_probabilities(sample.mean, sample.std)
        masses = sample.weights * np.sqrt(np.minimum(chance, 1 - chance))
        if not masses.any():
            return np.zeros(0, dtype=int), np.zeros(0)
        rows, counts = np.unique(
            _resample(masses, self.reference_count, generator), return_counts=True
        )
        return rows, counts * sample.weights[rows] / masses[
            rows
        ] * masses.sum() / self.reference_count

    def _sample_mixture(
        self,
        event: EmulatedEvent,
        seeds: FloatArray,
        masses: FloatArray,
        count: int,
        generator: np.random.Generator,
    ) -> ImportanceSample:
        moments = (seeds.T * masses) @ seeds / masses.sum()
        variances, axes = np.linalg.eigh(moments)
        axes = axes[:, variances > self.min_axis_variance]
        centres = seeds[_resample(masses, self.centre_count, generator)] @ axes @ axes.T
        dimension, wide_count = len(moments), round(self.defensive_fraction * count)
        width = np.sqrt(max(variances.mean(), 1.0))
        normals = ndtri(sample_sobol(count, dimension, generator).clip(1e-15, 1 - 1e-15))
        labels = generator.permutation(np.arange(count - wide_count) % len(centres))
        normals[:wide_count] *= width
        normals[wide_count:] += centres[labels]
        squares = np.sum(normals**2, axis=1)
        kernels = np.exp(-compute_squared_distances(normals, centres) / 2)
        density = kernels @ np.bincount(labels, minlength=len(centres))
        density += wide_count * np.exp(-squares / (2 * width**2)) / width**dimension
        weights = np.exp(-squares / 2) / density / event.surface.space.feasible_fraction
        return ImportanceSample(normals, weights, *event.predict_margins(normals))


def compute_covariances(event: EmulatedEvent, normals: FloatArray) -> list[FloatArray]:
    """Return each response's posterior covariance between (n, parameters) points, (n, n)."""
    space = event.surface.space
    features = space.encode_features(map_normals_to_points(space, normals))
    return [
        process.predict_covariance(features, features) * process.variances[0] * factor**2
        for process, factor in zip(event.surface.processes, event.std_factors, strict=True)
    ]


def _resample(masses: FloatArray, count: int, generator: np.random.Generator) -> FloatArray:
    """Return `count` rows by systematic resampling."""
    levels = (np.arange(count) + generator.random()) / count * masses.sum()
    return np.searchsorted(np.cumsum(masses), levels).clip(max=len(masses) - 1)
