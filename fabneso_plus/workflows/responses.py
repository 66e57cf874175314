"""Scalar responses from expressions in a study's outputs and parameters."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from fabneso_plus.errors import InputError
from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.core.simulator import Runs
from fabneso_plus.uq.emulators.response_surface import RESPONSES, ResponseProblem
from fabneso_plus.workflows.study import Study, StudySpec

MAX_PARAMETERS, MAX_RUNS = 50, 2000


class Inequality(NamedTuple):
    """`margin` is an expression that is negative where `text` holds."""

    text: str
    margin: str


def parse_inequalities(option: str, text: str) -> list[list[Inequality]]:
    """Split inequalities joined by `and` (or `;`) and then by `or`. ``0<a<1`` is two of them."""
    clauses: list[list[Inequality]] = []
    for conjunction in re.split(r"\bor\b|\|+", text):
        clauses.append([])
        for term in re.split(r"\band\b|&+|;", conjunction):
            parts = [part.strip() for part in re.split(r"([<>])=?", term)]
            if len(parts) < 3 or not all(
                part and part.count("(") == part.count(")") for part in parts
            ):
                raise InputError(
                    f"{option}={text}: '{term.strip()}' is not an inequality. Write terms such as "
                    "peak>1.5, joined by 'and' or 'or', with no brackets around a join."
                )
            for left, sign, right in zip(parts[::2], parts[1::2], parts[2::2], strict=False):
                lesser, greater = (left, right) if sign == "<" else (right, left)
                clauses[-1].append(Inequality(f"{left}{sign}{right}", f"({lesser})-({greater})"))
    return clauses


def validate_responses(spec: StudySpec, expressions: Sequence[str]) -> None:
    spec.require_ranges()
    if spec.space.dimension > MAX_PARAMETERS:
        raise InputError(
            f"{spec.task_name} takes at most {MAX_PARAMETERS} parameters, not "
            f"{spec.space.dimension}. Fix those that matter least; sensitivity with method=morris "
            "finds them."
        )
    for expression in expressions:
        spec.validate_expression(expression)


def build_response_problem(study: Study, expressions: Sequence[str]) -> ResponseProblem:
    """A run for which an expression has no finite value counts as failed."""

    named = {f"response {index}": text for index, text in enumerate(expressions)}
    simulator = study.create_expression_simulator(named)

    def attach_responses(runs: Runs) -> Runs:
        if not runs.ok.any():
            return Runs(runs.points, {}, runs.ok)
        for name, text in named.items():
            if (size := runs.outputs[name][0].size) > 1:
                raise InputError(
                    f"'{text}' has {size} values. Reduce it to one, as in max(...) or at(..., 0.5)."
                )
        return Runs(runs.points, {RESPONSES: runs.stack_outputs(list(named))}, runs.ok)

    existing = study.load_existing_runs(simulator)
    has_success = bool(existing.ok.any())

    def evaluate_responses(points: FloatArray, replicas: IntArray | None) -> Runs:
        nonlocal has_success
        runs = simulator.evaluate_points(points, replicas)
        if not has_success:
            study.require_successes(runs)
        has_success = True
        return attach_responses(runs)

    if len(existing) > MAX_RUNS:
        raise InputError(
            f"{study.task_name} takes at most {MAX_RUNS:,} runs, and the campaign has "
            f"{len(existing):,}. Use another name=."
        )
    return ResponseProblem(
        study.space, evaluate_responses, attach_responses(existing), study.solver.takes_seed
    )
