"""Estimate each output's mean and its standard error by sampling, using any coarse fidelities.

With the config's fidelities it is the multilevel best linear unbiased estimator, whose pilot adapts
and is reused. With one fidelity it is randomised quasi-Monte Carlo. It needs no smoothness.
"""

from pydantic import Field

from fabneso_plus.driver.task_spec import define_study_task
from fabneso_plus.execution.allocation import RunPlan
from fabneso_plus.reporting.task_report import TaskReport
from fabneso_plus.workflows import emulation
from fabneso_plus.workflows.fidelities import StudyFidelities, plan_fidelities
from fabneso_plus.workflows.study import Study, StudySpec

# The pilot usually grows two or three times before the last round.
_ROUND_COUNT = 5
_TIMED_SAMPLE_COUNT = 4


class Options(emulation.EmulationOptions):
    max_cost: float = Field(
        default=128, gt=0, le=10**6, description="The budget, in runs of the last fidelity"
    )
    max_runs: int = Field(
        default=20_000, ge=1, le=10**7, description="A limit on the runs of very cheap fidelities"
    )


def plan(spec: StudySpec, options: Options) -> RunPlan:
    from fabneso_plus.uq.multi_fidelity.monte_carlo import MultilevelMonteCarlo

    level_count = len(spec.config.fidelities) or 1
    if spec.output_names is not None:
        emulation.check_output_names(options.outputs, spec.output_names)
    pilot_size = MultilevelMonteCarlo.get_min_pilot_size(level_count)
    return plan_fidelities(
        spec, pilot_size, options.max_runs, _ROUND_COUNT if level_count > 1 else 1
    )


def perform(study: Study, options: Options) -> TaskReport:
    from fabneso_plus.reporting.fidelities.monte_carlo import build_monte_carlo_report
    from fabneso_plus.uq.core.algorithm import run_algorithm
    from fabneso_plus.uq.multi_fidelity.monte_carlo import MonteCarloProblem, MultilevelMonteCarlo

    fidelities = StudyFidelities(study)
    is_stochastic = any(member.solver.takes_seed for member in fidelities.studies)
    problem = MonteCarloProblem(fidelities, options.outputs, is_stochastic)
    algorithm = MultilevelMonteCarlo(options.max_cost, study.seed, options.max_runs)
    level_count = len(fidelities.names)
    fidelities.measure_costs(
        algorithm.list_requests(problem, level_count, 0, 0, _TIMED_SAMPLE_COUNT)
    )
    result = run_algorithm(algorithm, problem)
    return build_monte_carlo_report(result, fidelities.names, options.max_cost, study.coordinates)


monte_carlo = define_study_task(Options, plan, perform)
