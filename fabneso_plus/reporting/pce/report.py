"""The summary, tables and files of a polynomial chaos analysis."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fabneso_plus.reporting.pce.figures import build_output_figures
from fabneso_plus.reporting.pce.messages import describe_diagnostic, describe_failed_runs
from fabneso_plus.reporting.sensitivity import sobol
from fabneso_plus.reporting.sensitivity.moments import build_moment_table, format_level
from fabneso_plus.reporting.tables import write_csv
from fabneso_plus.reporting.task_report import Table, TaskReport
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.diagnostics import Diagnostic, has_errors
from fabneso_plus.uq.core.error_bars import SurrogateError
from fabneso_plus.uq.core.lazy_rows import MAX_ORDINARY_VALUES
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.pce.analysis import PceResult
from fabneso_plus.uq.pce.diagnostics import PceValidator
from fabneso_plus.uq.pce.validation import ValidatedExpansion

_QUANTILES = {"q05": 0.05, "q50": 0.5, "q95": 0.95}
_MAX_PLOTTED_OUTPUTS = 8
_MIN_LISTED_INTERACTION = 0.005


@dataclass(frozen=True)
class OutputStatistics:
    """One output's fit, with the statistics that are shown of it."""

    name: str
    fit: ValidatedExpansion
    error: SurrogateError
    shape: tuple[int, ...]
    coordinate: FloatArray | None
    samples: FloatArray
    quantiles: Mapping[float, FloatArray]
    requested_levels: Sequence[float]

    @cached_property
    def statistics(self) -> dict[str, FloatArray]:
        moments = {"mean": self.fit.expansion.mean, "std": self.fit.expansion.std}
        return moments | {key: self.quantiles[level] for key, level in _QUANTILES.items()}

    def build_moment_summary(self) -> dict[str, Any]:
        errors = {
            "mean_error": self.error.compute_mean_error(self.fit.expansion.std),
            "std_error": self.error.compute_std_error(),
        }
        summary = {
            key: item.reshape(self.shape) for key, item in (self.statistics | errors).items()
        }
        quantiles = {
            format_level(level): self.quantiles[level].reshape(self.shape)
            for level in self.requested_levels
        }
        return {**summary, **({"quantiles": quantiles} if quantiles else {})}

    @cached_property
    def indices(self) -> sobol.OutputSobolIndices:
        expansion = self.fit.expansion
        return sobol.OutputSobolIndices(
            self.name,
            expansion.space.names,
            self.shape,
            expansion.variance * self.fit.scale_groups.compute_weights(expansion.variance),
            expansion.sobol_first,
            expansion.sobol_total,
            self.error,
            self.coordinate,
            PceValidator().find_unreliable_values(self.fit),
        )

    @cached_property
    def pairs(self) -> dict[tuple[str, str], FloatArray]:
        names, second = self.indices.parameters, self.fit.expansion.sobol_second
        return {(names[i], names[j]): values for (i, j), values in second.items()}

    def build_summary(self) -> dict[str, Any]:
        second: dict[str, dict[str, FloatArray]] = {}
        for (first_name, second_name), values in self.pairs.items():
            second.setdefault(first_name, {})[second_name] = values.reshape(self.shape)
        by_value = {"validation_error_by_value": self.fit.errors.reshape(self.shape)}
        return {
            **self.build_moment_summary(),
            "validation_error": self.fit.error,
            **(by_value if self.shape else {}),
            **self.indices.build_summary(),
            "sobol_second": second,
            "terms": len(self.fit.expansion.terms),
        }

    def iterate_rows(self) -> Iterator[list[Any]]:
        indices = self.indices
        columns = [*self.statistics.values(), self.fit.errors, indices.first, indices.total]
        labels = itertools.product(*map(range, self.shape))
        for label, numbers in zip(labels, np.vstack(columns).T.tolist(), strict=True):
            position = None if self.coordinate is None or not label else self.coordinate[label[0]]
            yield [self.name, " ".join(map(str, label)), position, *numbers]


def build_output_statistics(
    result: PceResult,
    coordinates: Mapping[str, FloatArray],
    seed: int,
    quantile_levels: Sequence[float] = (),
) -> list[OutputStatistics]:
    """Outputs of one shared fit have the same terms, and are sampled together."""
    levels, outputs = [*_QUANTILES.values(), *quantile_levels], {}
    groups: dict[int, dict[str, ValidatedExpansion]] = {}
    for name, fit in result.fits.items():
        groups.setdefault(id(fit.expansion.terms), {})[name] = fit
    for fits in groups.values():
        expansion, *others = expansions = [fit.expansion for fit in fits.values()]
        if others:
            coefficients = np.hstack([item.coefficients for item in expansions])
            expansion = replace(expansion, coefficients=coefficients)
        samples = expansion.sample_points(create_generator(seed, "quantiles"))
        remaining = expansion.compute_quantiles(levels, samples)
        for name, fit in fits.items():
            quantiles, remaining = np.split(remaining, [len(fit.squared_errors)], axis=1)
            outputs[name] = OutputStatistics(
                name,
                fit,
                result.estimate_surrogate_error(name),
                result.runs.outputs[name].shape[1:],
                coordinates.get(name),
                samples,
                dict(zip(levels, quantiles, strict=True)),
                quantile_levels,
            )
    return [outputs[name] for name in result.fits]


def build_pce_report(
    result: PceResult,
    outputs: Sequence[OutputStatistics],
    diagnostics: Sequence[Diagnostic],
    validator: PceValidator,
    requested_method: str,
) -> TaskReport:
    is_sound = not has_errors(diagnostics)
    indices = [output.indices for output in outputs]
    moment_table = build_moment_table({item.name: item.build_moment_summary() for item in outputs})
    tables = [
        _build_statistics_table(outputs),
        replace(moment_table, on_terminal=bool(outputs[0].requested_levels)),
        sobol.build_sobol_table(indices),
        _build_interaction_table(outputs),
    ]
    answer = sobol.describe_sobol_indices(indices)
    return TaskReport(
        answer=answer if is_sound else f"Unconfirmed: {answer}",
        checks=[describe_diagnostic(item, result, validator) for item in diagnostics],
        summary={
            "method": result.method,
            "polynomial_order": result.order,
            "trusted": is_sound,
            "runs": int(result.runs.ok.sum()),
            "check_runs": result.check_run_count,
            "outputs": {output.name: output.build_summary() for output in outputs},
        },
        notes=describe_failed_runs(result, requested_method),
        tables=[table for table in tables if table.rows],
        figures=[
            figure
            for output in outputs[:_MAX_PLOTTED_OUTPUTS]
            for figure in build_output_figures(
                output.indices, output.statistics, output.fit.expansion, output.samples
            )
        ],
    )


def write_tables(directory: Path, outputs: Sequence[OutputStatistics]) -> None:
    names = outputs[0].indices.parameters
    header = ["output", "index", "coordinate", *outputs[0].statistics, "validation_error"]
    header += [f"sobol_{kind}.{name}" for kind in ("first", "total") for name in names]
    write_csv(
        directory / "statistics.csv",
        header,
        (
            row
            for output in outputs
            if math.prod(output.shape) <= MAX_ORDINARY_VALUES
            for row in output.iterate_rows()
        ),
    )
    sobol.write_sobol_csv(directory / "sobol.csv", [output.indices for output in outputs])


def _build_statistics_table(outputs: Sequence[OutputStatistics]) -> Table:
    rows = []
    for output in outputs:
        index_of_max = int(output.statistics["std"].argmax())
        label = output.name
        if output.shape:
            index = [int(item) for item in np.unravel_index(index_of_max, output.shape)]
            has_coordinate = output.coordinate is not None and len(index) == 1
            label += (
                f" at {output.indices.abscissa[index_of_max]:.4g}" if has_coordinate else f"{index}"
            )
        rows.append(
            [label, *(item[index_of_max] for item in output.statistics.values()), output.fit.error]
        )
    title = "Outputs" + " (an array at its most variable value)" * any(
        output.shape for output in outputs
    )
    return Table(title, ["output", "mean", "std", "5%", "median", "95%", "validation error"], rows)


def _build_interaction_table(outputs: Sequence[OutputStatistics]) -> Table:
    rows = []
    for output in outputs:
        fractions = {
            pair: float(output.indices.aggregate_indices(item))
            for pair, item in output.pairs.items()
        }
        large = [
            pair for pair, fraction in fractions.items() if fraction >= _MIN_LISTED_INTERACTION
        ]
        for pair in sorted(large, key=lambda pair: -fractions[pair]):
            rows.append([output.name, " and ".join(pair), fractions[pair]])
    title = f"Interactions of two parameters, from {_MIN_LISTED_INTERACTION:.1%} of the variance"
    return Table(title, ["output", "pair", "second order"], rows, bars=(2,), on_terminal=False)
