"""One regression for many small outputs, with separate ones only where they are more accurate."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.scale_groups import group_by_scale
from fabneso_plus.uq.pce.validation import ValidatedExpansion


@dataclass(frozen=True)
class SharedFit:
    """Refits outputs separately, the least accurate first, while that pays.

    Attributes:
        target: An output whose error is within this keeps the shared fit.
        min_outputs: Fewer outputs of at most `max_values` values are all fitted separately.
        min_gain: The factor by which a separate fit must lower the error to have paid.
        max_unpaid_fits: After so many in a row that did not, the rest keep the shared fit.
    """

    target: float
    min_outputs: int = 13
    max_values: int = 4
    min_gain: float = 2.0
    max_unpaid_fits: int = 4

    def fit_outputs(
        self, values: Mapping[str, FloatArray], fit: Callable[[FloatArray], ValidatedExpansion]
    ) -> dict[str, ValidatedExpansion]:
        """Apply `fit` to outputs of shape (runs, values)."""
        small = {name: item for name, item in values.items() if item.shape[1] <= self.max_values}
        fits = self._fit_together(small, fit) if len(small) >= self.min_outputs else {}
        unpaid_count = 0
        for name in sorted(fits, key=lambda name: -fits[name].max_error):
            if fits[name].max_error <= self.target or unpaid_count == self.max_unpaid_fits:
                break
            shared, separate = fits[name], fit(values[name])
            has_paid = self.min_gain * separate.max_error < shared.max_error
            unpaid_count = 0 if has_paid else unpaid_count + 1
            fits[name] = min(shared, separate, key=lambda item: item.max_error)
        return {name: fits.get(name) or fit(item) for name, item in values.items()}

    def _fit_together(
        self, values: Mapping[str, FloatArray], fit: Callable[[FloatArray], ValidatedExpansion]
    ) -> dict[str, ValidatedExpansion]:
        stacked = np.hstack(list(values.values()))
        scales = np.where((ranges := np.ptp(stacked, axis=0)) > 0, ranges, 1.0)
        joint, fits, start = fit(stacked / scales), {}, 0
        expansion = replace(joint.expansion, coefficients=joint.expansion.coefficients * scales)
        errors = joint.squared_errors * scales**2
        for name, item in values.items():
            columns = slice(start, start := start + item.shape[1])
            fits[name] = ValidatedExpansion(
                expansion.select_columns(columns),
                errors[columns],
                joint.run_errors,
                group_by_scale(item),
            )
        return fits
