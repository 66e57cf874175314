"""`emulator=linked`: an emulator for each solver of a chain, joined as Ming and Guillas (2021) do.

``context["stages"]`` lists, for each solver in order, the names of the `parameters` and earlier
`inputs` that it takes, and of its `outputs`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from fabneso_plus.errors import InputError
from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.core.emulator import Emulator, Prediction, TrainingData
from fabneso_plus.uq.emulators.component_emulator import fit_output_basis
from fabneso_plus.uq.emulators.kinds import gp
from fabneso_plus.uq.emulators.output_basis import OutputBasis
from fabneso_plus.uq.gp.fitting import fit_gp
from fabneso_plus.uq.gp.process import GaussianProcess
from fabneso_plus.uq.gp.uncertain_inputs import UncertainInputs

_MAX_FINAL_COMPONENTS = 16


@dataclass(frozen=True)
class Link:
    """One output of one solver, with a process for each of its components.

    Attributes:
        columns: The parameters that the processes take first.
        inputs: The earlier outputs whose component scores they take after those.
    """

    name: str
    columns: IntArray
    inputs: tuple[str, ...]
    components: OutputBasis
    processes: tuple[GaussianProcess, ...]

    def predict_scores(self, points: FloatArray, upstream: Mapping[str, Prediction]) -> Prediction:
        parameters = points[:, self.columns]
        inputs = _stack_predictions(
            len(parameters),
            [Prediction(parameters, 0 * parameters), *(upstream[x] for x in self.inputs)],
        )
        if not inputs.variance.any():
            return _stack_predictions(
                len(parameters), [item.predict(inputs.mean) for item in self.processes]
            )
        return _stack_predictions(
            len(parameters), [item.predict(inputs) for item in self._moment_matchers]
        )

    @cached_property
    def _moment_matchers(self) -> list[UncertainInputs]:
        return [UncertainInputs(item) for item in self.processes]


@dataclass(frozen=True)
class LinkedEmulator(Emulator):
    """Links in the order of the chain. The last is the output that is emulated."""

    links: tuple[Link, ...]

    def predict(self, points: FloatArray) -> Prediction:
        scores: dict[str, Prediction] = {}
        for link in self.links:
            scores[link.name] = link.predict_scores(points, scores)
        return link.components.expand_prediction(scores[link.name])

    def describe(self) -> dict[str, Any]:
        return {"links": [f"{item.name} ({len(item.processes)})" for item in self.links]}


def check_request(run_count: int, context: Mapping[str, Any]) -> None:
    gp.check_request(run_count, context)
    if len(context.get("stages", ())) < 2:
        raise InputError(
            "emulator=linked needs a chain of solvers, and this config has one. List the solvers "
            "in order under 'solver:', as the config heat_chain does, or use emulator=gp."
        )


def fit(
    training: TrainingData,
    generator: np.random.Generator,
    *,
    components: Annotated[int, Field(ge=1, le=32)] = 8,
) -> LinkedEmulator:
    check_request(len(training.points), training.context)
    links: dict[str, Link] = {}

    def add_link(name: str, values: FloatArray, max_components: int) -> None:
        stage = find_stage(name, training)
        for upstream in stage["inputs"]:
            if upstream not in links:
                add_link(upstream, training.outputs[upstream], components)
        columns = np.flatnonzero(np.isin(training.input_names, stage["parameters"]))
        upstream_scores = [
            links[item].components.compute_scores(training.outputs[item])
            for item in stage["inputs"]
        ]
        points, basis = (
            np.hstack([training.points[:, columns], *upstream_scores]),
            fit_output_basis(values, max_components),
        )
        if not points.size and basis.basis.size:
            raise InputError(
                f"The output {name} varies, though nothing that its solver takes does. "
                "emulator=linked cannot follow that; use emulator=heteroscedastic or emulator=gp."
            )
        # Only this kernel has moments in closed form, which certain inputs do not need.
        kernel = "squared_exponential" if upstream_scores else "auto"
        processes = [
            fit_gp(points, scores, generator, kernel=kernel, degree=1, start_count=2)
            for scores in basis.compute_scores(values).T
        ]
        links[name] = Link(name, columns, tuple(stage["inputs"]), basis, tuple(processes))

    add_link(training.name, training.values, max(components, _MAX_FINAL_COMPONENTS))
    return LinkedEmulator(tuple(links.values()))


def find_stage(name: str, training: TrainingData) -> Mapping[str, Any]:
    """The last solver may return outputs that the config does not list."""
    stages = training.context["stages"]
    return next((stage for stage in stages if name in stage["outputs"]), stages[-1])


def _stack_predictions(point_count: int, parts: list[Prediction]) -> Prediction:
    empty = np.empty((point_count, 0))
    return Prediction(*map(np.hstack, zip((empty, empty), *parts, strict=True)))
