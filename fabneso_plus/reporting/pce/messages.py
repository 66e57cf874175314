"""The message of each diagnostic of an expansion."""

from fabneso_plus.reporting.tables import format_percent
from fabneso_plus.reporting.task_report import Check
from fabneso_plus.uq.core.diagnostics import Diagnostic
from fabneso_plus.uq.emulators.kinds import simplex
from fabneso_plus.uq.pce.adaptive import count_initial_runs
from fabneso_plus.uq.pce.analysis import PceResult
from fabneso_plus.uq.pce.diagnostics import PceValidator


def describe_diagnostic(
    diagnostic: Diagnostic, result: PceResult, validator: PceValidator
) -> Check:
    return Check(diagnostic, _format_message(diagnostic, result, validator))


def _format_message(diagnostic: Diagnostic, result: PceResult, validator: PceValidator) -> str:
    name, details, is_error = diagnostic.subject or "", diagnostic.details, diagnostic.is_error
    value, limit = (format_percent(x or 0) for x in (diagnostic.value, diagnostic.threshold))
    match diagnostic.code:
        case "validation_error":
            threshold = (
                f"tolerance={validator.tolerance:g}"
                if validator.tolerance
                else f"the threshold {limit}"
            )
            source = (
                "cross-validation" if len(result.fits[name].run_errors) else "coefficient decay"
            )
            if result.check_run_count and result.method == "sparse":
                source += f" and {result.check_run_count} fresh runs"
            elif result.check_run_count:
                source = f"{result.check_run_count} extra runs off the grid"
            text = (
                f"The expansion's error is {value} of the variance of {name}"
                f"{', the least accurate output' * (len(result.fits) > 1)} (from {source}), "
                f"{'above' if is_error else 'within'} {threshold}."
            )
            if 0 < len(details["outputs"]) < len(result.fits):
                text += f" Only these outputs exceed it: {', '.join(details['outputs'])}."
            return f"{text} {_suggest_remedy(result, validator)}" if is_error else text
        case "default_tolerance":
            return (
                f"The default target of {limit} at every value was not reached. "
                f"{_suggest_remedy(result, validator)}"
            )
        case "constant_outputs":
            return (
                "No output varies by more than rounding. Check that the solver uses these "
                "parameters."
            )
        case "value_error":
            return (
                f"At {details['count']} of the {len(result.fits[name].errors)} values of {name}, "
                f"the error exceeds {limit} of the local variance, so the statistics there are "
                "unreliable. The plots hatch them, and statistics.csv has each value's error."
            )
        case "unsampled_range":
            return (
                f"{name} lies between {details['range'][0]:.4g} and {details['range'][1]:.4g} in "
                f"all successful runs, so over {value} of its distribution the expansion is an "
                "extrapolation."
            ) + " Narrow its range, or add runs." * is_error
        case "confounded_pair":
            count = len(result.runs) + count_initial_runs(result.space.dimension)
            return (
                f"The runs do not vary {' and '.join(details['pair'])} independently, so they "
                f"cannot determine their interaction. Add runs that do, with n={count}."
            )
        case "failure_region":
            return (
                f"The solver fails in one region, about {value} of the distribution. The "
                "statistics include it, by an extrapolation that no run can check."
            ) + " Narrow the ranges to where the solver works." * is_error
    raise ValueError(f"No message for the diagnostic {diagnostic.code!r}.")


def describe_failed_runs(result: PceResult, requested_method: str) -> list[str]:
    success_count, run_count = result.runs.ok.sum(), len(result.runs)
    if success_count == run_count:
        return []
    if result.method == requested_method:
        return [f"The regression uses the {success_count} successful runs."]
    return [
        f"A {requested_method} needs every node of its grid, and {run_count - success_count} of "
        f"{run_count} failed. It switched to sparse regression on the other {success_count}."
    ]


def _suggest_remedy(result: PceResult, validator: PceValidator) -> str:
    if result.method != "sparse":
        refinement = "Raise polynomial_order, or use method=sparse, which needs fewer runs."
    elif result.order:
        refinement = "Raise polynomial_order, or omit it."
    else:
        refinement = (
            f"More runs may help, as with n={2 * len(result.runs)}; existing runs are reused."
        )
    cause = validator.infer_error_cause(max(result.fits.values(), key=lambda fit: fit.error))
    if cause == "dimension":
        return (
            f"{result.space.dimension} inputs are many for polynomials: try emulate with "
            f"emulator=active_subspace, or sensitivity with method=derivative. {refinement}"
        )
    kinds = (
        "emulator=simplex or " * (result.space.dimension <= simplex.MAX_INPUTS) + "emulator=deep_gp"
    )
    remedy = f"try emulate with {kinds}, or sequential_design with criterion=gradient."
    if cause == "jump":
        return f"The error is concentrated in a few runs, as at a jump: {remedy} {refinement}"
    noise = "If the solver is noisy, use emulator=heteroscedastic."
    return f"{refinement} If the output jumps, {remedy} {noise}"
