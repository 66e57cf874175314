"""A study of all of a config's experiments, which methods see as one solver with one prior."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fabneso_plus.config.model import Config
from fabneso_plus.errors import InputError
from fabneso_plus.execution.allocation import RunPlan
from fabneso_plus.io.expressions import find_names
from fabneso_plus.io.tables import read_table
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.simulator import Runs
from fabneso_plus.workflows.experiment_simulator import ExperimentMember, ExperimentSimulator
from fabneso_plus.workflows.output_selection import check_output_names, select_observations
from fabneso_plus.workflows.scenarios import reject_overridden_parameters
from fabneso_plus.workflows.study import Study, StudySpec


class ExperimentSpec(StudySpec):
    """Its space has the shared parameters, then each local one as ``<experiment>.<parameter>``.

    Its outputs and observations are named ``<experiment>.<output>``.
    """

    def _add_local_parameters(self) -> None:
        reject_overridden_parameters(self.request, "experiments")
        self._joint_names: dict[str, list[str]] = {}
        self._member_specs: dict[str, StudySpec] = {}
        flattened, local = _flatten_observations(self.config), dict[str, Any]()
        check_output_names(self.selected_outputs, list(flattened.observations))
        self.config = select_observations(flattened, self.selected_outputs)
        for name in dict.fromkeys(key.partition(".")[0] for key in self.config.observations):
            experiment = self.config.experiments[name]
            member = self._member_specs[name] = StudySpec.select_scenario(self, name)
            own = set(map(member.solver.match_parameter, experiment.parameters))
            if used_names := own & find_names(" ".join(self.config.constraints)):
                raise InputError(
                    f"constraints apply to the shared parameters only, and experiment {name} "
                    f"sets {used_names.pop()}. Narrow that experiment's range instead."
                )
            names = self._joint_names[name] = []
            for key, prior in zip(member.space.names, member.space.distributions, strict=True):
                names.append(
                    f"{name}.{key}" if key in own else self.solver.match_parameter(key) or key
                )
                local |= {names[-1]: prior} if key in own else {}
        used = {name for names in self._joint_names.values() for name in names}
        if unused := [name for name in self.space.names if name not in used]:
            raise InputError(
                f"Every experiment sets {unused[0]}, so its range under parameters is never used. "
                "Remove that range, or remove it from an experiment."
            )
        path = self._options.prior
        if path and (columns := sorted(local.keys() & {*read_table(path).names})):
            raise InputError(
                f"prior={path} has the column {columns[0]}, but prior= applies to the shared "
                "parameters only. Delete that column, and set its range under the experiment."
            )
        self.space = self.space.add_parameters(local)

    @property
    def output_names(self) -> list[str] | None:
        names = {name: member.output_names for name, member in self._member_specs.items()}
        if None in names.values():
            return None
        return [f"{name}.{output}" for name, outputs in names.items() for output in outputs or ()]

    def validate_solver_inputs(self, extra_names: Sequence[str] = ()) -> None:
        self._is_solver_validated = True
        for member in self._member_specs.values():
            member.validate_solver_inputs(extra_names)

    def create_plan(self, plan_function: Any) -> RunPlan:
        """Multiply a task's plan, which counts points, by the runs that each point needs."""
        plan, count = super().create_plan(plan_function), len(self._member_specs)
        concurrency = plan.max_concurrency and plan.max_concurrency * count
        return replace(plan, max_runs=plan.max_runs * count, max_concurrency=concurrency)


@dataclass(frozen=True)
class ExperimentCheckpoint:
    """An algorithm's state, and the joint points (points, parameters) that have failed."""

    state: Any
    failed_points: FloatArray


class ExperimentStudy(ExperimentSpec, Study):
    """Its simulators run every experiment at each point, in one round."""

    @cached_property
    def _member_studies(self) -> dict[str, Study]:
        return {name: Study.select_scenario(self, name) for name in self._member_specs}

    @cached_property
    def _failed_points(self) -> list[FloatArray]:
        return []

    @property
    def coordinates(self) -> Mapping[str, FloatArray]:
        members = self._member_studies.items()
        return {f"{name}.{k}": grid for name, m in members for k, grid in m.coordinates.items()}

    def create_simulator(self, space: ParameterSpace, *, with_coordinates: bool = False) -> Any:
        members = [
            ExperimentMember(
                name,
                study,
                study.create_simulator(study.space, with_coordinates=with_coordinates),
                list(map(space.names.index, self._joint_names[name])),
            )
            for name, study in self._member_studies.items()
        ]
        return ExperimentSimulator(self, space, members, self._failed_points)

    def load_existing_runs(self, simulator: Any = None) -> Runs:
        joint: Any = simulator or self.simulator
        return joint.load_existing_runs()

    def get_failed_points(self) -> FloatArray:
        return np.unique(np.reshape(self._failed_points, (-1, self.space.dimension)), axis=0)

    def save_checkpoint(self, state: Any) -> None:
        super().save_checkpoint(ExperimentCheckpoint(state, self.get_failed_points()))

    def load_checkpoint(self) -> Any | None:
        if (checkpoint := super().load_checkpoint()) is None:
            return None
        self._failed_points.extend(checkpoint.failed_points)
        return checkpoint.state


def _flatten_observations(config: Config) -> Config:
    observations = {
        f"{name}.{output}": spec
        for name, experiment in config.experiments.items()
        for output, spec in experiment.observations.items()
    }
    return config.model_copy(update={"observations": observations})
