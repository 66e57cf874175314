"""Running a solver at each resolution, and comparing its outputs on one coordinate."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from fabneso_plus.errors import InputError, MethodError
from fabneso_plus.io.expressions import evaluate_expression, find_variables
from fabneso_plus.reporting.fidelities.convergence import (
    OutputConvergence,
    build_convergence_report,
)
from fabneso_plus.reporting.task_report import TaskReport
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.simulator import Runs
from fabneso_plus.uq.multi_fidelity.convergence import MIN_LEVEL_COUNT, ConvergenceAnalysis
from fabneso_plus.uq.multi_fidelity.profiles import resample_profiles
from fabneso_plus.workflows import emulation
from fabneso_plus.workflows.study import Study, StudySpec

# A coordinate may exceed another level's range by this fraction of it, which rounding explains.
_RANGE_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Level:
    """A scenario, and its spacing or order `size`. A config's fidelity has no `parameters`."""

    name: str
    parameters: Mapping[str, str] | None
    size: float


def list_levels(spec: StudySpec, text: str, is_order: bool) -> list[Level]:
    """Return the levels, coarsest first, that the expression `text` distinguishes."""
    option = f"{'order' if is_order else 'spacing'}={text}"
    spellings = {name: spec.solver.match_parameter(name) or name for name in find_variables(text)}
    varied = sorted(set(spellings.values()) & set(spec.space.names))
    choices = {spec.space.names[column]: values for column, values in spec.space.choices.items()}
    scenarios: dict[str, Mapping[str, str] | None] = dict.fromkeys(spec.config.fidelities)
    if len(varied) == 1 and varied[0] in choices:
        if any(isinstance(value, str) for value in choices[varied[0]]):
            raise InputError(f"{option} needs numbers, and the choices of {varied[0]} are words.")
        scenarios = {f"{varied[0]}={v}": {varied[0]: str(v)} for v in choices[varied[0]]}
    elif varied or not scenarios:
        raise InputError(
            f"{option} must depend on exactly one choice: parameter, such as cells=choice:8:16:32, "
            "or on a parameter that the config's fidelities set."
        )
    if not spec.solver.source_digests:
        spec.require_ranges()
    levels = []
    for name, parameters in scenarios.items():
        member = StudySpec.select_scenario(spec, name, parameters)
        member.validate_solver_inputs()
        values = {**member.solver.known_parameters, **member.fixed_parameters}
        numbers = {
            k: values[v] for k, v in spellings.items() if isinstance(values.get(v), int | float)
        }
        size = evaluate_expression(text, numbers)
        if isinstance(size, complex) or not 0 <= size < math.inf or not (size or is_order):
            raise InputError(f"{option} is {size} at {name}. It must be positive.")
        levels.append(Level(name, parameters, float(size)))
    if len({level.size for level in levels}) < max(len(levels), MIN_LEVEL_COUNT):
        sizes = ", ".join(f"{level.size:g}" for level in levels)
        raise InputError(
            f"{option} gives {sizes}. It needs {MIN_LEVEL_COUNT} or more levels, all different."
        )
    return sorted(levels, key=lambda level: level.size, reverse=not is_order)


def run_convergence_study(
    study: Study,
    analysis: ConvergenceAnalysis,
    text: str,
    output_names: Sequence[str] | None,
    tolerance: float | None,
) -> TaskReport:
    levels = list_levels(study, text, analysis.is_exponential)
    members = [study.select_scenario(level.name, level.parameters) for level in levels]
    for member in reversed(members):
        member.start_runs(member.median_point)
    runs = study.call_in_one_round(
        partial(m.simulator.evaluate_points, m.median_point) for m in members
    )
    rows = [row for row, level_runs in enumerate(runs) if level_runs.ok[0]]
    failed = [level.name for row, level in enumerate(levels) if row not in rows]
    if len(rows) < MIN_LEVEL_COUNT:
        raise MethodError(
            f"The runs at {', '.join(failed)} failed, and convergence needs {MIN_LEVEL_COUNT} "
            "levels. runs.csv gives the reasons."
        )
    levels, members = [levels[row] for row in rows], [members[row] for row in rows]
    runs, sizes = [runs[row] for row in rows], np.array([level.size for level in levels])
    emulation.check_output_names(output_names, list(runs[-1].outputs))
    outputs, log_spacings = {}, -sizes if analysis.is_exponential else np.log(sizes)
    for name in output_names or runs[-1].outputs:
        grid, values = _stack_levels(name, members, runs)
        estimate = analysis.estimate_errors(log_spacings, values.reshape(len(values), -1))
        outputs[name] = OutputConvergence(estimate, values, grid)
    seconds = [member.list_used_records()[0].seconds for member in members]
    medians = members[-1].space.build_solver_inputs(members[-1].median_point)[0]
    notes = [f"The run at {name} failed, and is left out." for name in failed]
    if medians:
        values_text = ", ".join(
            f"{k}={v:.4g}" if isinstance(v, float) else k for k, v in medians.items()
        )
        notes.append(f"These are at their medians, and errors elsewhere may differ: {values_text}.")
    table = dict(
        zip((level.name for level in levels), zip(sizes, seconds, strict=True), strict=True)
    )
    return build_convergence_report(outputs, table, text, analysis, tolerance, notes)


def _stack_levels(
    name: str, members: Sequence[Study], runs: Sequence[Runs]
) -> tuple[FloatArray | None, FloatArray]:
    """Return the coarsest coordinates that all levels cover, and the output (levels, ...) there."""
    if not all(name in level_runs.outputs for level_runs in runs):
        raise InputError(f"Not every level has the output {name}. Select others with outputs=.")
    arrays = [level_runs.outputs[name] for level_runs in runs]
    grids = [member.coordinates[name] for member in members if name in member.coordinates]
    grid = grids[0] if len(grids) == len(members) else None
    if grid is not None and not all(np.array_equal(grid, other) for other in grids):
        margin = _RANGE_TOLERANCE * np.ptp(grid)
        lower, upper = max(map(np.min, grids)) - margin, min(map(np.max, grids)) + margin
        if not len(grid := grid[(lower <= grid) & (grid <= upper)]):
            raise InputError(f"The coordinates of {name} at the levels do not overlap.")
        arrays = [resample_profiles(*pair, grid) for pair in zip(grids, arrays, strict=True)]
    if len({array.shape for array in arrays}) > 1:
        raise InputError(
            f"The shape of {name} differs between the levels. Add coordinate: to outputs.{name} in "
            "config.yml, or select other outputs with outputs=."
        )
    return grid, np.concatenate(arrays)
