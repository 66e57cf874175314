"""A simulator whose every point is one run of each experiment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from fabneso_plus.runner.output_assembly import COORDINATE_SUFFIX
from fabneso_plus.runner.simulator import CampaignSimulator
from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.simulator import Runs
from fabneso_plus.workflows.study import Study


@dataclass(frozen=True)
class ExperimentMember:
    """One experiment. `columns` are those of the joint space that its own parameters take."""

    name: str
    study: Study
    simulator: CampaignSimulator
    columns: list[int]


class ExperimentSimulator:
    """Names each output ``<experiment>.<output>``. A point fails if any of its runs does.

    Each point that fails is appended to `failed_points`.
    """

    def __init__(
        self,
        study: Study,
        space: ParameterSpace,
        members: Sequence[ExperimentMember],
        failed_points: list[FloatArray],
    ) -> None:
        self.space, self._study, self._members = space, study, members
        self._failed_points = failed_points
        self._submitted_points: dict[int, FloatArray] = {}
        self._collected: list[dict[int, Runs]] = [{} for _ in members]

    def evaluate_points(self, points: FloatArray, replicas: IntArray | None = None) -> Runs:
        points = self.space.round_integers(np.asarray(points, dtype=float))
        for member in self._members:
            member.study.start_runs(points[:, member.columns], replicas)
        parts = self._study.call_in_one_round(
            partial(m.simulator.evaluate_points, points[:, m.columns], replicas)
            for m in self._members
        )
        return self._merge_runs(points, parts)

    def submit_runs(
        self, points: FloatArray, replicas: IntArray | None = None, depth: int = 0
    ) -> IntArray:
        points = self.space.round_integers(np.asarray(points, dtype=float))
        # Every member receives the same calls, and so returns the same tickets.
        tickets, *_ = self._study.call_in_one_round(
            partial(m.simulator.submit_runs, points[:, m.columns], replicas, depth)
            for m in self._members
        )
        self._submitted_points.update(zip(tickets.tolist(), points, strict=True))
        return tickets

    def collect_runs(self) -> tuple[IntArray, Runs]:
        while not (tickets := sorted(set.intersection(*map(set, self._collected)))):
            index = int(np.argmin(list(map(len, self._collected))))
            finished, runs = self._members[index].simulator.collect_runs()
            for row, ticket in enumerate(finished.tolist()):
                self._collected[index][ticket] = runs[row : row + 1]
        points = np.array([self._submitted_points.pop(ticket) for ticket in tickets])
        parts = [Runs.concatenate(*map(runs.pop, tickets)) for runs in self._collected]
        return np.array(tickets), self._merge_runs(points, parts)

    def load_existing_runs(self) -> Runs:
        """Return the points at which the campaign has a run of every experiment.

        Runs are joined on the parameters that they share, in the order in which they are stored.
        """
        points = np.full((1, self.space.dimension), np.nan)
        rows, parts, known = np.empty((1, 0), dtype=int), [], set[int]()
        for index, member in enumerate(self._members):
            parts.append(runs := member.study.load_existing_runs(member.simulator))
            own = [i for i, column in enumerate(member.columns) if column in known]
            shared = [member.columns[i] for i in own]
            available: dict[bytes, list[int]] = {}
            for row in reversed(range(len(runs))):
                available.setdefault(runs.points[row, own].tobytes(), []).append(row)
            if index == 0:
                pairs = [(0, row) for row in range(len(runs))]
            else:
                candidates = (available.get(point[shared].tobytes()) for point in points)
                pairs = [(i, matches.pop()) for i, matches in enumerate(candidates) if matches]
            left, right = np.array(pairs, dtype=int).reshape(-1, 2).T
            points, rows = points[left], np.column_stack([rows[left], right])
            points[:, member.columns] = runs.points[right]
            known.update(member.columns)
        inside = self.space.contains(points)
        parts = [runs[indices] for runs, indices in zip(parts, rows[inside].T, strict=True)]
        return self._merge_runs(points[inside], parts)

    def _merge_runs(self, points: FloatArray, parts: Sequence[Runs]) -> Runs:
        ok = np.logical_and.reduce([runs.ok for runs in parts])
        self._failed_points.extend(points[~ok])
        if not all(runs.outputs for runs in parts):
            return Runs(points, {}, ok)
        outputs = {}
        for member, runs in zip(self._members, parts, strict=True):
            for name, values in _add_named_coordinates(member, runs.outputs).items():
                outputs[f"{member.name}.{name}"] = masked = np.array(values)
                masked[~ok] = np.nan
        return Runs(points, outputs, ok)


def _add_named_coordinates(
    member: ExperimentMember, outputs: Mapping[str, FloatArray]
) -> Mapping[str, FloatArray]:
    """Where the observations' `coordinate` names an output, make that the output's coordinate."""
    if not member.simulator.selection.native_names:
        return outputs
    return {
        name + COORDINATE_SUFFIX: outputs[spec.coordinate]
        for name, spec in member.study.config.observations.items()
        if isinstance(spec.coordinate, str) and spec.coordinate in outputs
    } | dict(outputs)
