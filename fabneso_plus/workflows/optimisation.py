"""From an objective, constraints and design parameters as text, to an optimisation's report."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from fabneso_plus.errors import InputError, suggest_name
from fabneso_plus.execution.allocation import RunPlan
from fabneso_plus.reporting.optimisation import ObjectiveDescription, build_optimisation_report
from fabneso_plus.reporting.task_report import TaskReport
from fabneso_plus.uq.bayesian_optimization.optimiser import (
    BayesianOptimisation,
    OptimisationState,
    count_initial_runs,
)
from fabneso_plus.uq.bayesian_optimization.robust import RobustObjective, RobustOptimisation
from fabneso_plus.uq.core.algorithm import run_algorithm
from fabneso_plus.workflows import responses
from fabneso_plus.workflows.responses import Inequality
from fabneso_plus.workflows.study import Study, StudySpec


@dataclass(frozen=True)
class OptimisationWorkflow:
    objective: str
    is_maximised: bool
    constraints: Sequence[Inequality]
    robust_objective: RobustObjective | None
    max_new_runs: int
    batch_size: int

    def create_plan(self, spec: StudySpec) -> RunPlan:
        responses.validate_responses(spec, self._list_expressions())
        initial = count_initial_runs(spec.space.dimension)
        is_confirmed = bool(self.robust_objective) or spec.solver.takes_seed
        minimum = is_confirmed * RobustOptimisation.confirmation_runs + (
            1 if spec.has_existing_runs() else initial + 1
        )
        if self.max_new_runs < minimum:
            raise InputError(
                f"max_runs={self.max_new_runs} is too few for {spec.space.dimension} parameters. "
                f"Give at least {minimum}."
            )
        round_count = 3 + max(self.max_new_runs - initial, 0) // self.batch_size
        return RunPlan(self.max_new_runs, max(initial, self.batch_size), round_count)

    def run_optimisation(self, study: Study) -> TaskReport:
        def log_progress(state: OptimisationState) -> None:
            study.log_message(f"Round {len(state.run_counts)}: {len(state.runs)} runs.")

        problem = responses.build_response_problem(study, self._list_expressions())
        settings = study.seed, len(problem.existing_runs) + self.max_new_runs, self.batch_size
        robust = self.robust_objective
        algorithm = (
            RobustOptimisation(*settings, robust) if robust else BayesianOptimisation(*settings)
        )
        result = run_algorithm(algorithm, problem, checkpointer=study, on_step=log_progress)
        texts = [constraint.text for constraint in self.constraints]
        description = ObjectiveDescription(self.objective, self.is_maximised, texts, robust)
        return build_optimisation_report(description, result, study.output_directory)

    def _list_expressions(self) -> list[str]:
        objective = f"-({self.objective})" if self.is_maximised else self.objective
        return [objective, *(constraint.margin for constraint in self.constraints)]


def parse_constraints(text: str | None) -> list[Inequality]:
    constraints, *others = responses.parse_inequalities("subject_to", text) if text else [[]]
    if others:
        raise InputError(
            f"subject_to={text} cannot use 'or'. Join constraints by 'and', or write min(A, B)<0."
        )
    return constraints


def build_robust_objective(
    spec: StudySpec,
    names: Sequence[str] | None,
    statistic: str | None,
    reliability: float | None,
    is_maximised: bool,
) -> RobustObjective | None:
    """Return None if every parameter is chosen, so that nothing is uncertain."""
    space, columns = spec.space, set()
    for name in names or ():
        if (match := spec.solver.match_parameter(name) or name) not in space.names:
            raise InputError(
                f"over={name} is not a parameter with a range. {suggest_name(name, space.names)}"
            )
        columns.add(space.names.index(match))
    if len(columns) in (0, space.dimension):
        if statistic or reliability:
            raise InputError(
                f"over={':'.join(names or ())} leaves no uncertain parameter for a statistic. "
                "Give one a range."
            )
        return None
    is_coupled = any(columns & {*group.columns} for group in space.dependences)
    if is_coupled or space.unconstrained_space != space:
        raise InputError(
            f"over={':'.join(names or ())} needs design parameters with no correlation, and a "
            "prior with no constraints or within=. Write constraints under subject_to=."
        )
    text = {"median": "q50"}.get(key := (statistic or "mean").lower(), key)
    if text == "mean":
        level = None
    elif (digits := re.fullmatch(r"q(\d\d?(?:\.\d+)?)", text)) and 0.1 <= float(digits[1]) <= 99.9:
        level = 1 - float(digits[1]) / 100 if is_maximised else float(digits[1]) / 100
    else:
        raise InputError(
            f"statistic={statistic} is unknown. Write mean, median, or a percentile from q0.1 to "
            "q99.9."
        )
    return RobustObjective(
        tuple(sorted(columns)), level, reliability or RobustObjective.reliability
    )
