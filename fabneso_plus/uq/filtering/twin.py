"""A simulated truth and its observations, for twin experiments."""

from dataclasses import dataclass

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.filtering.base import Filter, Step
from fabneso_plus.uq.filtering.estimates import Estimate, summarise_members
from fabneso_plus.uq.filtering.model import StateSpaceModel


@dataclass(frozen=True, kw_only=True)
class TruthSimulation(Filter[FloatArray]):
    """One trajectory of a model: a filter with one member that ignores its observations."""

    stream_name = "truth"

    def create_prior(
        self, model: StateSpaceModel, generator: np.random.Generator
    ) -> tuple[FloatArray, Estimate]:
        state = model.draw_initial_members(generator, 1)
        return state, summarise_members(model, state)

    def assimilate_step(self, posterior: FloatArray, step: Step) -> tuple[FloatArray, Estimate]:
        state, _ = step.model.advance_members(posterior, step.index)
        state = state + step.model.noise.draw_samples(step.generator, 1)
        return state, summarise_members(step.model, state)

    def draw_observations(self, model: StateSpaceModel, states: FloatArray) -> FloatArray:
        """Return (steps, sensors) from step 1, given (1 + steps, dimension) from step 0."""
        exact = (model.operator @ states[1:].T).T
        errors = create_generator(self.seed, "readings").standard_normal(exact.shape)
        return np.array(exact + model.error_std * errors)
