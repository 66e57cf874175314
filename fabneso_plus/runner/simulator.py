"""The adapter from the runner to the `Simulator` protocol that the methods use."""

import hashlib
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from fabneso_plus.errors import MethodError
from fabneso_plus.runner.output_assembly import OutputSelection
from fabneso_plus.runner.replay import ReplayIndex
from fabneso_plus.runner.runner import Runner
from fabneso_plus.runner.scenario import RunSpec
from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.core.derived import evaluate_derived_parameters
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.simulator import Runs, resolve_replicas


class ShardDoneError(Exception):
    """This job has finished its shard of an ensemble that several jobs divide."""


@dataclass
class RunUsage:
    """Whether each run that a task used succeeded, by key, and its count of sequential rounds."""

    runs: dict[str, bool] = field(default_factory=dict)
    round_count: int = 0


@dataclass
class CampaignSimulator:
    """A solver over `space`, whose runs are stored in a campaign.

    Attributes:
        shard: This job's index, and the number of jobs that divide the runs.
    """

    runner: Runner
    usage: RunUsage
    space: ParameterSpace
    fixed_parameters: Mapping[str, Any]
    seed: int
    shard: tuple[int, int] = (0, 1)
    selection: OutputSelection = field(default_factory=OutputSelection)

    def __post_init__(self) -> None:
        self._finished_keys: list[str] = []
        self._submissions: dict[str, list[tuple[int, FloatArray]]] = {}
        self._ticket_count = self._first_round = 0

    def evaluate_points(self, points: FloatArray, replicas: IntArray | None = None) -> Runs:
        points = self._prepare_points(points)
        return self.evaluate_specs(points, self.build_run_specs(points, replicas))

    def evaluate_specs(self, points: FloatArray, specs: Sequence[RunSpec]) -> Runs:
        if self.shard[1] > 1:
            self._wait_for_runs(specs)
            raise ShardDoneError
        self.usage.round_count += bool(len(points))
        return self.load_runs(points, specs)

    def load_runs(self, points: FloatArray, specs: Sequence[RunSpec]) -> Runs:
        """Return the runs of `specs`, labelled with `points`, without counting a round."""
        return self._assemble_runs(points, self._wait_for_runs(specs))

    def submit_runs(
        self, points: FloatArray, replicas: IntArray | None = None, depth: int = 0
    ) -> IntArray:
        points = self._prepare_points(points)
        tickets = np.arange(self._ticket_count, self._ticket_count + len(points))
        self._ticket_count += len(points)
        keys = self.runner.request_runs(self.build_run_specs(points, replicas), self._finished_keys)
        for key, ticket, point in zip(keys, tickets.tolist(), points, strict=True):
            self._submissions.setdefault(key, []).append((ticket, point))
        self._first_round = self._first_round if depth else self.usage.round_count + 1
        self.usage.round_count = max(self.usage.round_count, self._first_round + depth)
        return tickets

    def collect_runs(self) -> tuple[IntArray, Runs]:
        if not self._submissions:
            raise MethodError("collect_runs was called with no run submitted.")
        # A vectorised solver's batches must not depend on the order of completion.
        waits_for_all = self.runner.executor.is_vectorised
        while not self._finished_keys or (waits_for_all and not self.runner.is_idle):
            self.runner.poll_runs()
        finished = [(*s, k) for k in set(self._finished_keys) for s in self._submissions.pop(k)]
        self._finished_keys.clear()
        tickets, points, keys = zip(*sorted(finished, key=lambda row: row[0]), strict=True)
        return np.array(tickets), self._assemble_runs(np.array(points), keys)

    def build_run_specs(self, points: FloatArray, replicas: IntArray | None) -> list[RunSpec]:
        """Return a spec for each row of `points`, shape (runs, parameters)."""
        solver, specs = self.runner.scenario.solver, []
        defaults, takes_seed = solver.known_parameters, solver.takes_seed
        inputs, indices = self.space.build_solver_inputs(points), resolve_replicas(points, replicas)
        for row, values, replica in zip(points.tolist(), inputs, indices.tolist(), strict=True):
            parameters = evaluate_derived_parameters({**self.fixed_parameters, **values}, defaults)
            seed = derive_run_seed(self.seed, replica, row) if takes_seed else 0
            specs.append(RunSpec(parameters, replica, seed, row))
        return specs

    def _prepare_points(self, points: FloatArray) -> FloatArray:
        if not np.isfinite(points).all():
            raise MethodError("A method requested a run at parameter values that are not finite.")
        points = self.space.round_integers(np.asarray(points, dtype=float))
        return self._replay_index.snap_points(points)

    @cached_property
    def _replay_index(self) -> ReplayIndex:
        """Index the runs that earlier calls of this request made."""
        policy, records = self.runner.policy, self.runner.store.records.values()
        own = (record for record in records if record.order[0] == policy.request_time)
        earlier = (r for r in own if r.call_id != policy.call_id and self.runner.is_current(r))
        return ReplayIndex(self.space, earlier, self.runner.results)

    def _wait_for_runs(self, specs: Sequence[RunSpec]) -> list[str]:
        finished_keys: list[str] = []
        keys = self.runner.request_runs(specs, finished_keys, self.shard)
        while len(finished_keys) < len(keys):
            self.runner.poll_runs()
        return keys

    def _assemble_runs(self, points: FloatArray, keys: Sequence[str]) -> Runs:
        outputs, ok = self.selection.assemble_outputs(self.runner, keys)
        self.usage.runs.update(zip(keys, ok.tolist(), strict=True))
        return Runs(points, outputs, ok)


def derive_run_seed(seed: int, replica: int, point: Sequence[float]) -> int:
    """Return a positive solver seed that still fits 32 bits after an MPI rank is added."""
    text = b"%d %d %b" % (seed, replica, struct.pack(f"<{len(point)}d", *point))
    return 1 + int.from_bytes(hashlib.sha256(text).digest()[:8], "big") % 2_000_000_000
