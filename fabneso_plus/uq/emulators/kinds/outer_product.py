"""`emulator=outer_product`: one emulator of a whole profile (Rougier 2008).

Both the regressors and the covariance are products of a factor over the inputs and one over the
locations, so no matrix over all runs and locations at once is ever formed.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from numpy.polynomial import legendre
from pydantic import Field
from scipy.fft import dct, idct

from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.core.emulator import Emulator, Prediction, TrainingData
from fabneso_plus.uq.core.scale_groups import group_by_scale
from fabneso_plus.uq.emulators.kinds import gp
from fabneso_plus.uq.gp.fitting import find_varying_columns
from fabneso_plus.uq.gp.separable import SeparableCovariance, SeparableFitter

MIN_LOCATIONS = 5
_CUBE_CENTRE = 0.5
_PRIOR_VARIANCES = np.logspace(-12, 4, 33)

check_request = gp.check_request


def build_legendre_regressors(unit: FloatArray, count: int) -> FloatArray:
    """Return polynomials that are orthonormal on [0, 1], along a new last axis."""
    return legendre.legvander(2 * unit - 1, count - 1) * np.sqrt(2 * np.arange(count) + 1)


def build_fourier_regressors(unit: FloatArray, count: int) -> FloatArray:
    index = np.arange(1, count)
    waves = np.cos(2 * np.pi * np.outer(unit, (index + 1) // 2) - np.pi / 2 * (index % 2))
    return np.column_stack([np.ones(len(unit)), np.sqrt(2) * waves])


def build_haar_regressors(unit: FloatArray, count: int) -> FloatArray:
    index = np.arange(1, count)
    cell_counts = 2 ** np.floor(np.log2(index))
    within = np.outer(np.minimum(unit, 1 - 1e-12), cell_counts) - (index - cell_counts)
    signs = np.select([within < 0, within < 0.5, within < 1], [0, 1, -1])
    return np.column_stack([np.ones(len(unit)), np.sqrt(cell_counts) * signs])


BASES = {
    "haar": build_haar_regressors,
    "legendre": build_legendre_regressors,
    "fourier": build_fourier_regressors,
}


def build_input_regressors(centred: FloatArray) -> FloatArray:
    """Return a constant, and the linear and quadratic Legendre polynomial of each input."""
    polynomials = build_legendre_regressors(centred + _CUBE_CENTRE, 3)[..., 1:]
    return np.column_stack(
        [np.ones(len(centred)), polynomials.reshape(len(centred), 2 * centred.shape[1])]
    )


@dataclass(frozen=True)
class KroneckerRegression:
    """Profiles = input regressors @ coefficients @ location regressors' + a separable process.

    Everything over the locations is held as its cosine transform. The coefficients have a normal
    prior, whose variance is the one of greatest marginal likelihood.

    Attributes:
        cosines: The profiles, (runs, locations).
        regressors: Those over the locations, (locations, regressors).
    """

    covariance: SeparableCovariance
    cosines: FloatArray
    regressors: FloatArray

    def predict_trend(self, centred: FloatArray) -> FloatArray:
        return build_input_regressors(centred) @ self._posterior[0] @ self.regressors.T

    def predict_mean(self, centred: FloatArray) -> FloatArray:
        residual = self.covariance.compute_cross_correlation(centred) @ self._weights
        return self.predict_trend(centred) + residual * self.covariance.spectrum

    def predict_variance(self, centred: FloatArray) -> FloatArray:
        """Return the variance without the noise, averaged over the locations: (points,)."""
        covariance = self.covariance
        cross = covariance.compute_cross_correlation(centred)
        explained = cross**2 @ (covariance.spectrum**2 / covariance.eigenvalues).mean(axis=1)
        features = np.hstack([build_input_regressors(centred), -cross])
        trend_variance = ((features @ self._trend_form) * features).sum(axis=1)
        return self.amplitude * np.maximum(
            covariance.spectrum.mean() - explained + trend_variance, 0
        )

    def compute_loo_errors(self) -> Prediction:
        """Return each run's error, and its average variance, were it left out of the residuals."""
        errors, variances = self.covariance.compute_loo_errors(self._weights)
        return Prediction(errors, self.amplitude * variances.mean(axis=1, keepdims=True))

    @cached_property
    def amplitude(self) -> float:
        rotated = self.covariance.rotation.T @ self.cosines
        return float(np.vdot(rotated, self._weights)) / rotated.size

    @cached_property
    def _inputs(self) -> FloatArray:
        return self.covariance.rotation.T @ build_input_regressors(self.covariance.points)

    @cached_property
    def _weights(self) -> FloatArray:
        residuals = self.cosines - self.predict_trend(self.covariance.points)
        return self.covariance.rotation.T @ residuals / self.covariance.eigenvalues

    @cached_property
    def _posterior(self) -> tuple[FloatArray, FloatArray]:
        """The coefficients' mean, (p, q), and their covariance over the amplitude, (p, q, p, q)."""
        inputs, regressors, precisions = (
            self._inputs,
            self.regressors,
            1 / self.covariance.eigenvalues,
        )
        shape, rotated = (
            (inputs.shape[1], regressors.shape[1]),
            self.covariance.rotation.T @ self.cosines,
        )
        by_run = np.array([(regressors.T * row) @ regressors for row in precisions])
        information = np.einsum("ia,ic,ibd->abcd", inputs, inputs, by_run, optimize=True)
        sizes, axes = np.linalg.eigh(information.reshape(shape[0] * shape[1], -1))
        sizes = np.maximum(sizes, 0)
        projections = (inputs.T @ (rotated * precisions) @ regressors).ravel() @ axes
        variance_factors = 1 / (sizes + 1 / _PRIOR_VARIANCES[:, None])
        total = np.vdot(rotated, rotated * precisions)
        misfits = np.maximum(total - variance_factors @ projections**2, 1e-12 * total)
        costs = rotated.size * np.log(misfits) + np.log1p(np.outer(_PRIOR_VARIANCES, sizes)).sum(1)
        posterior_variances = variance_factors[np.argmin(costs)]
        return (axes @ (posterior_variances * projections)).reshape(shape), (
            axes * posterior_variances @ axes.T
        ).reshape(shape * 2)

    @cached_property
    def _trend_form(self) -> FloatArray:
        """The variance that the coefficients add, as a form in (input regressors, -cross)."""
        regressors, input_count = self.regressors, self._inputs.shape[1]
        gains = self.covariance.spectrum / self.covariance.eigenvalues
        gains = np.vstack([np.ones((input_count, len(regressors))), gains])
        rows = np.vstack([np.eye(input_count), self._inputs])
        by_location = np.einsum(
            "jb,jd,abcd->acj", regressors, regressors, self._posterior[1], optimize=True
        )
        form = sum(
            (gains * (rows @ by_location[index])) @ (gains * rows[:, [index]]).T
            for index in range(input_count)
        )
        return np.asarray(form) / len(regressors)


@dataclass(frozen=True)
class OuterProductEmulator(Emulator):
    """An emulator of the departures from the average profile.

    Attributes:
        order: The values that vary, in the order of their coordinate.
        variance_factors: For each value, its relative variance, 1 in a separable model.
    """

    regression: KroneckerRegression
    average: FloatArray
    scale: float
    order: IntArray
    variance_factors: FloatArray
    basis: str

    def predict(self, points: FloatArray) -> Prediction:
        parts = self.predict_variance_components(points)
        return Prediction(self.predict_mean(points), parts["emulator"] + parts["noise"])

    def predict_mean(self, points: FloatArray) -> FloatArray:
        mean = np.tile(self.average, (len(points), 1))
        cosines = self.regression.predict_mean(points - _CUBE_CENTRE)
        mean[:, self.order] += self.scale * idct(cosines, norm="ortho")
        return mean

    def predict_variance_components(self, points: FloatArray) -> dict[str, FloatArray]:
        regression, variance_factors = self.regression, self.scale**2 * self.variance_factors
        noise = np.full(len(points), regression.amplitude * regression.covariance.noise)
        return {
            "emulator": np.outer(
                regression.predict_variance(points - _CUBE_CENTRE), variance_factors
            ),
            "noise": np.outer(noise, variance_factors),
        }

    def describe(self) -> dict[str, Any]:
        covariance = self.regression.covariance
        return {
            "basis": self.basis,
            "kernel": covariance.kernel,
            "lengths": covariance.length_scales.tolist(),
            "noise_std": self.scale * float(np.sqrt(self.regression.amplitude * covariance.noise)),
        }


def fit(
    training: TrainingData,
    generator: np.random.Generator,
    *,
    basis: Literal["haar", "legendre", "fourier"] = "haar",
    regressors: Annotated[int, Field(ge=1, le=64)] = 8,
) -> Emulator:
    """Under five varying values, or several scale groups, are no profile, and get `gp`."""
    order, unit = _find_locations(training)
    if len(order) < MIN_LOCATIONS or len(group_by_scale(training.values).primary) > 1:
        return gp.fit(training, generator)
    centred, average = training.points - _CUBE_CENTRE, training.values.mean(axis=0)
    departures = (training.values - average)[:, order]
    scale = float(departures.std())
    cosines = dct(departures / scale, norm="ortho")
    over_locations = dct(BASES[basis](unit, min(regressors, len(order))), norm="ortho", axis=0)
    regression = KroneckerRegression(
        SeparableFitter().fit_covariance(centred, cosines), cosines, over_locations
    )
    errors, variances = regression.compute_loo_errors()
    variance_factors = np.zeros(len(average))
    variance_factors[order] = (idct(errors, norm="ortho") ** 2 / variances).mean(axis=0)
    return OuterProductEmulator(regression, average, scale, order, variance_factors, basis)


def _find_locations(training: TrainingData) -> tuple[IntArray, FloatArray]:
    """Return the values that vary in order, and where they lie in [0, 1]."""
    columns, coordinates = (
        np.flatnonzero(find_varying_columns(training.values)),
        training.coordinates,
    )
    if coordinates is None or coordinates.size != training.values.shape[1]:
        coordinates = np.arange(training.values.shape[1])
    coordinates = coordinates.ravel()
    order = columns[np.argsort(coordinates[columns], kind="stable")]
    return order, (coordinates[order] - coordinates.min()) / (np.ptp(coordinates) or 1.0)
