"""Derivative-based sensitivity indices (AQUIFER report, section 8.3) of any emulator."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.emulator import Emulator, iterate_blocks
from fabneso_plus.uq.emulators.component_emulator import ComponentEmulator
from fabneso_plus.uq.emulators.log_transform import LogTransformedEmulator


def estimate_derivative_indices(emulator: Emulator, points: FloatArray) -> FloatArray:
    """Return the mean squared derivative over prior samples, (points, inputs), as (inputs, values).

    Each input is measured in widths of the uniform distribution that has its variance, so that
    inputs of any units are comparable. For a uniform input, that is its range.
    """
    if isinstance(emulator, ComponentEmulator):
        groups, basis = emulator.groups, emulator.components.basis
    else:
        groups, basis = (emulator,), None
    width = emulator.predict_mean(points[:1]).shape[1] if basis is None else len(basis)
    sums: Any = 0.0
    for rows in iterate_blocks(len(points), points.shape[1] * max(width, 16), 1 << 21):
        gradients = _stack_gradients(groups, points[rows])
        if basis is None:
            sums += np.sum(gradients**2, axis=0)
        else:
            products = np.einsum("pia,pib->iab", gradients, gradients, optimize=True)
            sums += np.stack([np.sum(product @ basis * basis, axis=0) for product in products])
    return sums / len(points) * 12 * points.var(axis=0)[:, None]


def _stack_gradients(groups: Sequence[Emulator], points: FloatArray) -> FloatArray:
    gradients = (_compute_gradients(group, points) for group in groups)
    return np.concatenate([np.zeros((*points.shape, 0)), *gradients], axis=2)


def _compute_gradients(emulator: Emulator, points: FloatArray, step: float = 1e-3) -> FloatArray:
    """Return the mean's gradient, (points, inputs, values), by central differences if necessary."""
    if isinstance(emulator, LogTransformedEmulator):
        inner, transform = emulator.inner, emulator.transform
        gradients = _stack_gradients(inner.groups, transform.transform_inputs(points))
        gradients = gradients @ inner.components.basis
        gradients *= transform.compute_input_derivatives(points)[..., None]
        is_linear = transform.output_signs is None
        return gradients if is_linear else gradients * emulator.predict_mean(points)[:, None]
    if hasattr(emulator, "predict_mean_gradients"):
        return emulator.predict_mean_gradients(points)
    # A step beyond the samples may leave the emulator's domain.
    points = points.clip(points.min(axis=0) + step, points.max(axis=0) - step)
    differences = [
        emulator.predict_mean(points + offset) - emulator.predict_mean(points - offset)
        for offset in step * np.eye(points.shape[1])
    ]
    return np.stack(differences, axis=1) / (2 * step)
