"""The recursion that all filters share, as an `Algorithm`, and the estimates that it records."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, is_dataclass, replace
from typing import Any, ClassVar

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.filtering.diagnostics import FilterAssessment, FilterCriteria
from fabneso_plus.uq.filtering.estimates import Estimate
from fabneso_plus.uq.filtering.model import Observation, StateSpaceModel


@dataclass(frozen=True)
class FilterProblem:
    """A model and its data.

    Attributes:
        observations: Shape (steps, sensors), from step 1. NaN is a missing value.
        truth: The true states from step 0, shape (steps, state values), if they are known.
    """

    model: StateSpaceModel
    observations: FloatArray
    truth: FloatArray | None = None


@dataclass(frozen=True)
class FilterState[Posterior]:
    """A filter after `step` of `step_count` steps.

    Only ``estimates[: step + 1]`` belong to it: later states append to the same list, so that the
    cost of a step does not grow with their number.
    """

    step: int
    step_count: int
    posterior: Posterior
    estimates: list[Estimate]


@dataclass(frozen=True)
class FilterResult:
    """Every field of `Estimate`, stacked by step from 0, and the checks on them."""

    history: Estimate
    assessment: FilterAssessment


@dataclass(frozen=True)
class Step:
    """The inputs of one step. `index` counts from 1, and `generator` is the step's own."""

    model: StateSpaceModel
    index: int
    values: FloatArray
    observation: Observation
    generator: np.random.Generator


@dataclass(frozen=True, kw_only=True)
class Filter[Posterior](ABC):
    """A sequential filter. A subclass defines its `Posterior`, and how one step updates it."""

    seed: int = 0
    criteria: FilterCriteria = field(default_factory=FilterCriteria)

    is_weighted: ClassVar[bool] = False
    estimates_parameters: ClassVar[bool] = True
    needs_deterministic_model: ClassVar[bool] = False
    forms_state_matrix: ClassVar[bool] = False
    forms_sensor_matrix: ClassVar[bool] = False
    stream_name: ClassVar[str] = "filter"

    @abstractmethod
    def create_prior(
        self, model: StateSpaceModel, generator: np.random.Generator
    ) -> tuple[Posterior, Estimate]: ...

    @abstractmethod
    def assimilate_step(self, posterior: Posterior, step: Step) -> tuple[Posterior, Estimate]: ...

    def count_concurrent_runs(self, model: StateSpaceModel) -> int:
        return 1

    def count_stored_states(self, model: StateSpaceModel) -> int:
        """Return the number of state vectors that are in memory at once."""
        return self.count_concurrent_runs(model)

    def count_step_rounds(self) -> int:
        """Return the mean number of rounds of runs to budget for a step."""
        return 1

    def create_state(self, problem: FilterProblem) -> FilterState[Posterior]:
        generator = create_generator(self.seed, self.stream_name, 0)
        prior, estimate = self.create_prior(problem.model, generator)
        return FilterState(0, len(problem.observations), _make_contiguous(prior), [estimate])

    def advance_state(
        self, problem: FilterProblem, state: FilterState[Posterior]
    ) -> FilterState[Posterior]:
        model, index, values = problem.model, state.step + 1, problem.observations[state.step]
        generator = create_generator(self.seed, self.stream_name, index)
        step = Step(model, index, values, model.build_observation(values), generator)
        posterior, estimate = self.assimilate_step(state.posterior, step)
        estimates = state.estimates if len(state.estimates) == index else state.estimates[:index]
        estimates.append(estimate)
        return FilterState(index, state.step_count, _make_contiguous(posterior), estimates)

    def is_finished(self, state: FilterState[Posterior]) -> bool:
        return state.step == state.step_count

    def build_result(self, problem: FilterProblem, state: FilterState[Posterior]) -> FilterResult:
        history = stack_estimates(state.estimates[: state.step + 1])
        assessment = FilterAssessment.from_history(
            history, problem.observations, problem.truth, self.is_weighted, self.criteria
        )
        return FilterResult(history, assessment)


@dataclass(frozen=True, kw_only=True)
class EnsembleFilter[Posterior](Filter[Posterior]):
    """A filter that runs `member_count` particles or ensemble members, at least 2."""

    member_count: int

    def count_concurrent_runs(self, model: StateSpaceModel) -> int:
        return self.member_count


def stack_estimates(estimates: Sequence[Estimate]) -> Estimate:
    """Give every field a leading axis of steps. Failed members' weights are padded with zeros."""
    weights = np.zeros((len(estimates), max(len(estimate.weights) for estimate in estimates)))
    for row, estimate in zip(weights, estimates, strict=True):
        row[: len(estimate.weights)] = estimate.weights
    names = vars(estimates[0]).keys() - {"weights"}
    columns = {name: np.array([getattr(item, name) for item in estimates]) for name in names}
    return Estimate(weights=weights, **columns)


def _make_contiguous(value: Any) -> Any:
    """Return arrays in C order, as a checkpoint does: rounding depends on the memory layout."""
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{key: _make_contiguous(item) for key, item in vars(value).items()})
    return np.ascontiguousarray(value) if isinstance(value, np.ndarray) else value
