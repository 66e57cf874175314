"""Checks on a surrogate, for prediction and for sensitivity analysis."""

from dataclasses import dataclass

from fabneso_plus.uq.core.diagnostics import Diagnostic, Severity, check_upper_limit
from fabneso_plus.uq.emulators.surrogate import Surrogate


@dataclass(frozen=True)
class SurrogateLimits:
    """Thresholds on the relative cross-validation error, and on the failure region.

    Attributes:
        negligible_error: Up to this, an optimistic cross-validation is ignored.
        large_error: Above this, an output gets a warning.
        max_sobol_error: For Sobol indices.
        max_derivative_error: For derivative indices, which only rank the parameters.
        max_stochastic_error: For either, if the solver is stochastic: its noise biases no index.
        unvalidated_factor: Divides those limits for an error that no held-out run confirms.
        max_failure_fraction: The limit of the failure region's prior probability, for indices.
        confirmation_factor: Fresh runs may err by `max_sobol_error`, or so many times the
            cross-validated error.
    """

    negligible_error: float = 0.01
    large_error: float = 0.3
    max_sobol_error: float = 0.35
    max_derivative_error: float = 0.5
    max_stochastic_error: float = 0.75
    unvalidated_factor: float = 2.0
    max_failure_fraction: float = 0.3
    confirmation_factor: float = 2.0

    def check_predictions(self, surrogate: Surrogate) -> list[Diagnostic]:
        """Report an error only if no output is predicted better than by its mean."""
        if not (errors := surrogate.nrmse_by_output):
            return [Diagnostic("constant_outputs", "info")]
        if errors[name := min(errors, key=errors.__getitem__)] >= 1:
            result = Diagnostic("no_predictive_skill", "error", errors[name], 1.0, name)
        else:
            name = max(errors, key=errors.__getitem__)
            details = {"coverage": min(surrogate.outputs[key].coverage for key in errors)}
            code = "predicted" if name in self._find_unvalidated(surrogate) else "cross_validation"
            result = Diagnostic(f"{code}_error", "info", errors[name], None, name, details)
        return [result, *self._list_caveats(surrogate, 1.0)]

    def check_indices(
        self, surrogate: Surrogate, method: str, is_stochastic: bool
    ) -> list[Diagnostic]:
        """Report an error if any output is too inaccurate for the indices of `method`."""
        if not (errors := surrogate.nrmse_by_output):
            return [Diagnostic("constant_outputs", "info")]
        limit = self.max_derivative_error if method == "derivative" else self.max_sobol_error
        limits = dict.fromkeys(errors, self.max_stochastic_error if is_stochastic else limit)
        for name in self._find_unvalidated(surrogate):
            limits[name] /= self.unvalidated_factor
        name = max(errors, key=lambda name: errors[name] / limits[name])
        result = check_upper_limit("sensitivity_emulator_error", errors[name], limits[name], name)
        return [result, *self._list_caveats(surrogate, self.max_failure_fraction)]

    def _find_unvalidated(self, surrogate: Surrogate) -> list[str]:
        errors = surrogate.nrmse_by_output
        names = (name for name in errors if errors[name] > self.negligible_error)
        return [name for name in names if surrogate.outputs[name].validation.is_optimistic]

    def _list_caveats(self, surrogate: Surrogate, max_failure_fraction: float) -> list[Diagnostic]:
        caveats, errors = [], surrogate.nrmse_by_output
        if fraction := surrogate.failure_fraction:
            severity: Severity = "error" if fraction > max_failure_fraction else "warning"
            caveats.append(Diagnostic("failure_region", severity, fraction, max_failure_fraction))
        if count := surrogate.confirmation_run_count:
            limit = max(self.max_sobol_error, self.confirmation_factor * surrogate.max_nrmse)
            error = surrogate.confirmation_error
            caveats.append(check_upper_limit("confirmation_error", error, limit, count=count))
        if names := self._find_unvalidated(surrogate):
            caveats.append(Diagnostic("optimistic_validation", "warning", details={"names": names}))
        if large := {name: error for name, error in errors.items() if error > self.large_error}:
            value, limit = max(large.values()), self.large_error
            caveats.append(
                Diagnostic("large_error", "warning", value, limit, None, {"nrmse": large})
            )
        for name in errors:
            columns = surrogate.outputs[name].validation.find_inaccurate_minor_values(
                self.large_error
            )
            if (validated := surrogate.outputs[name].validated_columns) is not None:
                columns = validated[columns]
            if len(columns):
                details = {"count": len(columns), "index": int(columns[0])}
                caveats.append(
                    Diagnostic("minor_values", "warning", None, self.large_error, name, details)
                )
        return caveats
