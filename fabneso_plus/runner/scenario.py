"""The fixed conditions of a set of runs, and the key that identifies each run."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fabneso_plus.campaign.imported_runs import compute_input_digest
from fabneso_plus.config.output_rules import OutputRules
from fabneso_plus.solver.protocol import LaunchSpec, Solver


class RunSpec(NamedTuple):
    """One requested run.

    Attributes:
        parameters: Every parameter value that the solver receives, fixed or varied.
        replica: The index of a stochastic solver's realisation.
        point: The varied values only, from which the run's duration is predicted.
    """

    parameters: dict[str, Any]
    replica: int
    seed: int
    point: Sequence[float] = ()


@dataclass(frozen=True)
class Scenario:
    """All that determines a run's result apart from its `RunSpec`.

    Attributes:
        solver: The solver, bound to its input files.
        processes: The MPI ranks of each run.
        builds: Digests of the solver installations whose runs are valid, the local one first.
        name: That of the experiment or fidelity, if any.
        parameters: The fixed values that distinguish its runs from those of other scenarios.
        launch: How its runs start, if that differs from the request's own runs.
        kind: "experiment" or "fidelity", the column of runs.csv that holds `name`.
        imported_keys: The key of each imported run, by the digest of its inputs.
    """

    solver: Solver
    processes: int
    builds: tuple[int, ...]
    name: str = ""
    parameters: Mapping[str, Any] = field(default_factory=dict)
    launch: LaunchSpec | None = None
    kind: str = ""
    output_rules: OutputRules = field(default_factory=OutputRules)
    imported_keys: dict[str, str] = field(default_factory=dict, init=False)

    def compute_keys(self, spec: RunSpec) -> list[str]:
        """Return the run's key under each build. Keys are stored, so they must never change."""
        checksum = hashlib.sha256(self.solver.compute_fingerprint(spec.parameters, spec.seed))
        checksum.update(b"%d %d" % (self.processes, spec.replica))
        input_digest = int.from_bytes(checksum.digest()[:8], "big")
        keys = [f"{input_digest ^ build:016x}" for build in self.builds]
        if self.imported_keys:
            digest = compute_input_digest(
                spec.parameters, spec.replica, self.solver.known_parameters
            )
            keys += filter(None, [self.imported_keys.get(digest)])
        return keys
