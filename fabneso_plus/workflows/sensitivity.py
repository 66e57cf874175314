"""Connects a study to the sensitivity methods and their reports."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated

from pydantic import BeforeValidator, Field

from fabneso_plus.config.options import format_option_value
from fabneso_plus.errors import InputError
from fabneso_plus.execution.allocation import RunPlan
from fabneso_plus.reporting.task_report import TaskReport
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.design.confirmed_doubling import ConfirmedDoubling
from fabneso_plus.uq.sensitivity.morris import MIN_TRAJECTORIES, MorrisScreening
from fabneso_plus.workflows import emulation
from fabneso_plus.workflows.study import Study, StudySpec

if TYPE_CHECKING:
    from fabneso_plus.uq.emulators.surrogate import Surrogate

QuantileLevels = Annotated[
    tuple[Annotated[float, Field(ge=0.001, le=0.999)], ...] | None,
    BeforeValidator(
        lambda levels: format_option_value(levels).split(":") if levels is not None else None
    ),
    Field(
        description="Further quantiles of each output, as 0.01:0.99",
        exclude_if=lambda levels: levels is None,
    ),
]
SENSITIVITY_DOUBLING = ConfirmedDoubling(max_doublings=3, tolerance=0.05)
_NAMED_QUANTILES = {"q05": 0.05, "q50": 0.5, "q95": 0.95}
_DEPENDENCE_NOTE = (
    "The parameters are dependent, so Sobol indices would not divide the variance between them. "
    "These are Shapley effects, which do."
)


@dataclass(frozen=True)
class EmulatedSensitivity:
    """Sobol indices, Shapley effects or derivative indices, of an emulator.

    Attributes:
        max_gp_inputs: Above this, derivative indices also try an active subspace, and the others
            no longer try polynomials.
        derivative_sample_count: The prior samples over which squared derivatives are averaged.
    """

    method: str
    kind: str | None
    run_count: int | None
    output_names: Sequence[str] | None
    quantile_levels: Sequence[float] = ()
    max_gp_inputs: int = 20
    derivative_sample_count: int = 1024

    def create_plan(self, spec: StudySpec) -> RunPlan:
        kind, names = self._select_kinds(spec)[0], self.output_names
        return emulation.plan_training(spec, kind, self.run_count, names, SENSITIVITY_DOUBLING)

    def run_analysis(self, study: Study) -> TaskReport:
        kind, alternative = self._select_kinds(study)
        doubling = replace(SENSITIVITY_DOUBLING, seed=study.seed)
        surrogate = emulation.train_surrogate(
            study, kind, self.run_count, self.output_names, doubling, alternative_kind=alternative
        )
        return self.analyse_surrogate(study, surrogate)

    def analyse_surrogate(self, study: Study, surrogate: Surrogate) -> TaskReport:
        """Compute the indices, and write their files."""
        from fabneso_plus.reporting.sensitivity.report import SensitivityReporter
        from fabneso_plus.uq.sensitivity.derivatives import estimate_derivative_indices
        from fabneso_plus.uq.sensitivity.shapley import ShapleyEstimator
        from fabneso_plus.uq.sensitivity.sobol import SobolEstimator

        generator, outputs = create_generator(study.seed, "sensitivity"), surrogate.outputs
        reporter = SensitivityReporter(
            study.output_directory,
            surrogate,
            study.solver.takes_seed,
            emulation.build_prior_sampler(study),
            self.quantile_levels,
        )
        if self.method == "derivative":
            samples = emulation.sample_prior(study, self.derivative_sample_count, generator)
            points = surrogate.scale_inputs(samples)
            return reporter.build_derivative_report(
                {
                    name: estimate_derivative_indices(outputs[name].emulator, points)
                    for name in outputs
                }
            )
        if self.method == "sobol" and study.space.is_independent:
            return reporter.build_sobol_report(
                {
                    name: SobolEstimator().estimate_indices(surrogate, name, generator)
                    for name in outputs
                }
            )
        report = reporter.build_shapley_report(
            {
                name: ShapleyEstimator().estimate_effects(surrogate, name, generator)
                for name in outputs
            }
        )
        return replace(
            report, notes=[*[_DEPENDENCE_NOTE] * (self.method == "sobol"), *report.notes]
        )

    def _select_kinds(self, spec: StudySpec) -> tuple[str, str | None]:
        """Return the kind of emulator, and an alternative to compare it with."""
        is_large = spec.space.dimension > self.max_gp_inputs
        if self.kind:
            return self.kind, None
        if self.method == "derivative":
            return ("active_subspace", "gp") if is_large else ("gp", None)
        return "gp", None if is_large else "polynomial"


@dataclass(frozen=True)
class DependentPceAnalysis:
    """Gives `pce_analysis` its moments and quantiles from an emulator, with Shapley effects."""

    run_count: int | None
    output_names: Sequence[str] | None
    quantile_levels: Sequence[float]

    def create_plan(self, spec: StudySpec) -> RunPlan:
        return self._build_analysis().create_plan(spec)

    def run_analysis(self, study: Study) -> TaskReport:
        report = self._build_analysis().run_analysis(study)
        outputs = {
            name: item | {key: item["quantiles"][f"{q:g}"] for key, q in _NAMED_QUANTILES.items()}
            for name, item in report.summary["outputs"].items()
        }
        summary = {**report.summary, "outputs": outputs, "trusted": report.is_sound}
        note = "Polynomial chaos needs independent parameters, so a Gaussian process was fitted."
        return replace(report, summary=summary, notes=[*report.notes, note])

    def _build_analysis(self) -> EmulatedSensitivity:
        levels = sorted({*_NAMED_QUANTILES.values(), *self.quantile_levels})
        return EmulatedSensitivity("sobol", None, self.run_count, self.output_names, levels)


@dataclass(frozen=True)
class MorrisSensitivity:
    """Elementary effects from as many whole trajectories as `run_count` allows."""

    run_count: int | None
    output_names: Sequence[str] | None

    def create_plan(self, spec: StudySpec) -> RunPlan:
        spec.require_ranges()
        length = spec.space.dimension + 1
        if not spec.space.is_independent:
            raise InputError(
                "method=morris changes one parameter at a time, which dependent parameters do not "
                "allow. Use method=shapley."
            )
        if self.run_count and self.run_count < MIN_TRAJECTORIES * length:
            raise InputError(
                f"n={self.run_count} is too few for method=morris, which needs at least "
                f"{MIN_TRAJECTORIES} trajectories of {length} runs. Use n={10 * length}."
            )
        if spec.output_names is not None:
            emulation.check_output_names(self.output_names, spec.output_names)
        return RunPlan(self._build_screening(spec).trajectory_count * length)

    def run_analysis(self, study: Study) -> TaskReport:
        from fabneso_plus.reporting.sensitivity.morris import build_morris_report

        screening, space = self._build_screening(study), study.space
        design = screening.build_trajectories(space)
        runs = study.simulator.evaluate_points(design.points.reshape(-1, space.dimension))
        study.require_successes(runs)
        emulation.check_output_names(self.output_names, list(runs.outputs))
        effects = {
            name: screening.compute_effects(design, runs, name)
            for name in self.output_names or runs.outputs
        }
        diagnostic = screening.check_design(space, design, runs)
        return build_morris_report(study.output_directory, space.names, runs, effects, diagnostic)

    def _build_screening(self, spec: StudySpec) -> MorrisScreening:
        if self.run_count is None:
            return MorrisScreening(spec.seed)
        return MorrisScreening(spec.seed, self.run_count // (spec.space.dimension + 1))
