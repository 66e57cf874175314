"""Which runs a polynomial chaos analysis makes or reuses, and the files that it writes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fabneso_plus.campaign.records import save_record
from fabneso_plus.errors import InputError
from fabneso_plus.execution.allocation import RunPlan
from fabneso_plus.reporting.pce import figures, report
from fabneso_plus.reporting.task_report import TaskReport
from fabneso_plus.uq.core.algorithm import run_algorithm
from fabneso_plus.uq.core.diagnostics import Diagnostic, has_errors
from fabneso_plus.uq.core.simulator import Runs
from fabneso_plus.uq.pce import analysis, grids
from fabneso_plus.uq.pce.adaptive import (
    AdaptivePce,
    AdaptivePceState,
    PceProblem,
    count_initial_runs,
)
from fabneso_plus.uq.pce.analysis import MIN_RUNS, PceResult
from fabneso_plus.uq.pce.basis import count_distinct_values, count_terms
from fabneso_plus.uq.pce.diagnostics import PceValidator
from fabneso_plus.uq.pce.polynomials import MAX_ORDER
from fabneso_plus.uq.pce.sampling import RegressionDesign, WeightedRuns
from fabneso_plus.workflows.study import Study, StudySpec

MAX_REGRESSION_RUNS = 100_000
_MAX_REGRESSION_TERMS = 5000
_DEFAULT_ORDER = 4


@dataclass(frozen=True)
class SparseWorkflow:
    """Sparse regression on `run_count` runs, or on as many as `tolerance` needs, up to that.

    Without `run_count`, the budget of new runs is `min_budget`, or 10 for each parameter.
    `max_default_error` is that of `AdaptivePce`.
    """

    run_count: int | None
    order: int | None
    tolerance: float | None
    max_default_error: float = AdaptivePce.max_default_error
    min_budget: int = 500

    def create_plan(self, spec: StudySpec) -> RunPlan:
        if self.run_count and self.tolerance is None:
            return RunPlan(self.run_count)
        budget = self._compute_budget(spec, 0)
        return RunPlan(budget, max_concurrency=budget // 2, round_count=8)

    def fit_history(self, study: Study, existing: Runs) -> Sequence[PceResult]:
        """Return the result after each batch."""
        space = study.space
        is_sufficient = existing.ok.sum() >= (min_count := max(MIN_RUNS, space.dimension + 2))
        if self.tolerance is None and self.run_count is None:
            study.reject_insufficient_runs(existing, min_count)
        if self.tolerance is None and (self.run_count or is_sufficient):
            sample = _collect_sample(study, existing, self.run_count, self.run_count or 0)
            study.require_successes(sample.runs, MIN_RUNS)
            return [analysis.fit_sparse(space, sample, study.seed, self.order)]
        budget = self._compute_budget(study, len(existing))
        initial_count = min(count_initial_runs(space.dimension), budget)
        sample = _collect_sample(study, existing, self.run_count, initial_count)
        study.require_successes(sample.runs)

        def log_progress(state: AdaptivePceState) -> None:
            for last in state.history[-1:]:
                study.log_message(
                    f"With {len(last.runs)} runs the validation error is {last.error:.2g}."
                )

        algorithm = AdaptivePce(
            study.seed, budget, self.order, self.tolerance, max_default_error=self.max_default_error
        )
        return run_algorithm(algorithm, PceProblem(study.simulator, sample), on_step=log_progress)

    def _compute_budget(self, spec: StudySpec, existing_count: int) -> int:
        return self.run_count or existing_count + max(self.min_budget, 10 * spec.space.dimension)


@dataclass(frozen=True)
class RegressionWorkflow:
    """Least squares on all terms up to `order`. Either that or `run_count` determines the other.

    An order inferred from existing runs is at most `max_inferred_order`.
    """

    run_count: int | None
    order: int | None
    runs_per_term: int = 2
    max_inferred_order: int = 12

    def create_plan(self, spec: StudySpec) -> RunPlan:
        count = self.run_count
        order = self.order or (
            self._infer_order(spec, count, MAX_ORDER) if count else _DEFAULT_ORDER
        )
        term_count = count_terms(spec.space, order)
        prefix = f"polynomial_order={order} has {term_count:,} terms"
        if term_count > _MAX_REGRESSION_TERMS and (self.order or not spec.has_existing_runs()):
            raise InputError(
                f"{prefix}, and method=regression takes {_MAX_REGRESSION_TERMS:,}. Lower it, "
                "or use method=sparse."
            )
        if count and count <= term_count:
            raise InputError(
                f"{prefix}, so n={count} is too few for method=regression. Use "
                f"n={self.runs_per_term * term_count}, or method=sparse."
            )
        return RunPlan(count or self.runs_per_term * min(term_count, _MAX_REGRESSION_TERMS))

    def fit_history(self, study: Study, existing: Runs) -> Sequence[PceResult]:
        is_sufficient = existing.ok.sum() > (
            term_count := count_terms(study.space, self.order or 1)
        )
        if self.order is None and self.run_count is None:
            study.reject_insufficient_runs(existing, term_count + 1)
        count = self.run_count or (0 if is_sufficient else self.create_plan(study).max_runs)
        sample = _collect_sample(study, existing, self.run_count, count)
        study.require_successes(sample.runs, MIN_RUNS)
        points = sample.runs.successful.points
        levels = count_distinct_values(points)[~study.space.is_integer].min(initial=MAX_ORDER)
        limit = min(levels - 1, self.max_inferred_order)
        order = self.order or self._infer_order(study, len(points), limit)
        return [analysis.fit_regression(study.space, sample, order)]

    def _infer_order(self, spec: StudySpec, run_count: int, max_order: int) -> int:
        max_terms, order = min(run_count // self.runs_per_term, _MAX_REGRESSION_TERMS), 1
        while order < max_order and count_terms(spec.space, order + 1) <= max_terms:
            order += 1
        return order


@dataclass(frozen=True)
class GridWorkflow:
    """Projection or collocation. The finest grid that the campaign holds gives the defaults."""

    method: str
    design: str | None
    order: int | None

    def create_plan(self, spec: StudySpec) -> RunPlan:
        if spec.has_existing_runs() and not (self.design and self.order):
            grid = _build_grid(spec, self.design or "sparse_grid", self.order or 2)
            return RunPlan(len(grid), round_count=2)
        grid = _build_grid(spec, self.design, self.order)
        return RunPlan(
            len(grid) + analysis.count_check_points(grid), max_concurrency=len(grid), round_count=2
        )

    def fit_history(self, study: Study, existing: Runs) -> Sequence[PceResult]:
        existing_grid = self._find_existing_grid(study, existing)
        grid = existing_grid or _build_grid(study, self.design, self.order)
        runs = study.simulator.evaluate_points(grid.points)
        study.require_successes(runs, min(MIN_RUNS, len(grid)))
        simulator = None if existing_grid else study.simulator
        return [analysis.fit_grid(grid, runs, self.method, study.seed, simulator)]

    def _find_existing_grid(self, spec: StudySpec, existing: Runs) -> grids.Grid | None:
        points, matches = set(map(tuple, existing.points.tolist())), []
        for design in [self.design] if self.design else grids.GRID_BUILDERS:
            for order in [self.order] if self.order else range(1, MAX_ORDER + 1):
                if grids.count_grid_points(spec.space, order, design == "sparse_grid") > len(
                    points
                ):
                    break
                grid = _build_grid(spec, design, order)
                if points.issuperset(map(tuple, grid.points.tolist())):
                    matches.append(grid)
        return max(matches, key=len, default=None)


type PceWorkflow = SparseWorkflow | RegressionWorkflow | GridWorkflow


def run_pce(
    study: Study,
    workflow: PceWorkflow,
    method: str,
    tolerance: float | None,
    quantile_levels: Sequence[float] = (),
) -> TaskReport:
    """Fit and check the expansions, and write their files."""
    history = workflow.fit_history(study, study.load_existing_runs())
    result, validator, defaults = history[-1], PceValidator(tolerance), AdaptivePce(study.seed, 0)
    diagnostics, target = (
        list(validator.check_result(result)),
        tolerance or defaults.compute_target(int(result.runs.ok.sum())),
    )
    is_adaptive = len(history) > 1
    if (
        is_adaptive
        and not (tolerance or has_errors(diagnostics))
        and defaults.compute_error_ratio(result) > 1
    ):
        diagnostics.append(Diagnostic("default_tolerance", "warning", result.max_error, target))
    outputs = report.build_output_statistics(result, study.coordinates, study.seed, quantile_levels)
    report.write_tables(study.output_directory, outputs)
    expansions = {name: fit.expansion for name, fit in result.fits.items()}
    save_record(study.output_directory / "expansions.h5", expansions)
    base = report.build_pce_report(result, outputs, diagnostics, validator, method)
    convergence = [figures.build_convergence_figure(history, target)] * is_adaptive
    return replace(base, figures=[*base.figures, *convergence])


def _build_grid(spec: StudySpec, design: str | None, order: int | None) -> grids.Grid:
    return grids.GRID_BUILDERS[design or "quadrature"](spec.space, order or _DEFAULT_ORDER)


def _collect_sample(
    study: Study, existing: Runs, max_count: int | None, count: int
) -> WeightedRuns:
    """Weight at most `max_count` existing runs, successful first, and extend them to `count`."""
    if len(existing) > (limit := max_count or MAX_REGRESSION_RUNS):
        existing = existing[np.argsort(~existing.ok, kind="stable")[:limit]]
    design = RegressionDesign(study.seed)
    return design.extend_runs(design.weigh_runs(study.space, existing), study.simulator, count)
