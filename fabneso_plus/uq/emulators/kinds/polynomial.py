"""`emulator=polynomial`: a sparse Legendre expansion, for smooth outputs with few interactions."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.distributions import Distribution
from fabneso_plus.uq.core.emulator import Emulator, Prediction, TrainingData
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.emulators.component_emulator import ComponentEmulator, fit_component_emulator
from fabneso_plus.uq.pce.adaptive_basis import BasisSelector
from fabneso_plus.uq.pce.expansion import Expansion

_GROUP_EDGES = (0, 1, 2, 4, 64)
# Terms that together hold less of the leave-one-out error are dropped.
_PRUNING_FRACTION = 1e-3


@dataclass(frozen=True)
class PolynomialEmulator(Emulator):
    """Constant beyond the box of `expansion.space`, with the same (values,) `variance` everywhere.

    The terms have seen every run, so it is validated by selecting them again on folds.
    """

    expansion: Expansion
    variance: FloatArray

    def predict(self, points: FloatArray) -> Prediction:
        return Prediction(self.predict_mean(points), np.tile(self.variance, (len(points), 1)))

    def predict_mean(self, points: FloatArray) -> FloatArray:
        return self.expansion(np.clip(points, *self.expansion.space.bounds))

    def describe(self) -> dict[str, Any]:
        return {"terms": len(self.expansion.terms)}


def fit(training: TrainingData, generator: np.random.Generator) -> ComponentEmulator:
    fit_scores = partial(_fit_scores, training.points)
    return fit_component_emulator(training.values, fit_scores, _GROUP_EDGES)


def _fit_scores(points: FloatArray, scores: FloatArray) -> PolynomialEmulator:
    bounds = zip(points.min(axis=0).clip(max=0), points.max(axis=0).clip(min=1), strict=True)
    marginals = tuple(Distribution("uniform", (float(low), float(high))) for low, high in bounds)
    space = ParameterSpace(tuple(f"x{index}" for index in range(len(marginals))), marginals)
    result = BasisSelector().fit_terms(space, points, scores, None)
    variance, coefficients = np.mean(result.loo_errors**2, axis=0), result.ridge.coefficients
    rows = np.mean(coefficients**2, axis=1) > _PRUNING_FRACTION * variance.mean() / len(
        coefficients
    )
    rows[0] = True
    expansion = Expansion(space, result.terms[rows], coefficients[rows])
    return PolynomialEmulator(expansion, np.maximum(variance, result.posterior_variance))
