"""Import of a results directory that FabNESO wrote, without opening its pickles."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fabneso_plus.campaign.run_store import RunRecord, RunStore
from fabneso_plus.errors import InputError
from fabneso_plus.interop.prepared_directories import list_files
from fabneso_plus.io.files import compute_digest, read_json, write_text
from fabneso_plus.runner.scenario import RunSpec, Scenario
from fabneso_plus.solver.nektar.session import Session
from fabneso_plus.solver.processes import read_log_tail
from fabneso_plus.solver.protocol import FAILED, OK
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.pce import grids
from fabneso_plus.uq.sampling.chaospy_rules import infer_gauss_bounds, infer_hammersley_bounds
from fabneso_plus.workflows.study import StudySpec

SAMPLES_FILE = "parameter_samples.json"
# Imported runs are recorded as the runs of a machine with this name and this solver build.
_WRITER_ID = "FabNESO"
_BUILD = 2
# The maximum distance, in the unit cube, between a sample and the Gauss node that it is taken for.
_NODE_TOLERANCE = 1e-8
# FabNESO stores no exit status, so only a job's log can show that a run was aborted.
_FATAL_LOG_LINE = re.compile(
    r"(?m)^.*(CANCELLED|srun: error|Segmentation fault|Aborted|Killed|Fatal *:|MPI_ABORT).*$"
)


@dataclass(frozen=True)
class FabNESOResults:
    """`points` has shape (runs, parameters); the run of row i is in RUNS/sample_i."""

    directory: Path
    names: tuple[str, ...]
    points: FloatArray

    @classmethod
    def read(cls, directory: Path) -> FabNESOResults:
        path = directory / SAMPLES_FILE
        try:
            samples = read_json(path)
            names = tuple(samples[0])
            points = np.array([[row[name] for name in names] for row in samples], dtype=float)
        except ValueError, TypeError, LookupError:
            points, names = np.empty(0), ()
        if not (names and all(map(str.isidentifier, names)) and np.isfinite(points).all()):
            raise InputError(f"{path} must list the parameters' values for each run.")
        results = cls(directory, names, points)
        if not any(map(Path.is_dir, results.run_directories)):
            raise InputError(f"{directory} has no RUNS/sample_0. Download it with fetch_results.")
        # FabNESO ignores a misspelt parameter, which would then seem to have no effect.
        session = results.run_directories[0] / "conditions.xml"
        known_names = Session.read(session).names if session.exists() else names
        if unknown := [name for name in names if name not in known_names]:
            raise InputError(
                f"{unknown[0]} is not a parameter of {session}, so FabNESO never varied it. "
                "Repeat the runs with neso_pce_ensemble."
            )
        return results

    @cached_property
    def run_directories(self) -> list[Path]:
        return [self.directory / "RUNS" / f"sample_{index}" for index in range(len(self.points))]

    @property
    def solver_name(self) -> str:
        """A name that changes with the runs' files, so that runs fetched later are read again."""
        files = [
            (name, path.stat().st_size, path.stat().st_mtime)
            for directory in self.run_directories
            for name, path in sorted(list_files(directory).items())
            if name != "outputs.json"
        ]
        return f"{_WRITER_ID}-{compute_digest(files)[:8]}"

    def infer_ranges(self, ranges: Mapping[str, str]) -> dict[str, str]:
        """Return `ranges` if complete, else infer them from the design; FabNESO pickles them."""
        if ranges.keys() == set(self.names):
            return {name: ranges[name] for name in self.names}
        points = self.points
        bounds = None if ranges else infer_gauss_bounds(points) or infer_hammersley_bounds(points)
        if bounds is None:
            example = ",".join(f"{name}=LO:HI" for name in self.names)
            raise InputError(f"Pass the ranges of the runs in {self.directory}, as {example}.")
        texts = [f"{low!r}:{high!r}" for low, high in bounds]
        return dict(zip(self.names, texts, strict=True))

    def import_runs(self, spec: StudySpec) -> dict[str, Any]:
        """Record the runs in the campaign, and return the pce_analysis options that use them."""
        if not spec.space.contains(self.points).all():
            raise InputError(f"The ranges exclude some points of {self.directory / SAMPLES_FILE}.")
        order, points = _match_tensor_grid(spec.space, self.points)
        campaign, store, now = spec.campaign, RunStore(spec.campaign.journal_directory), time.time()
        records = []
        for index, directory in enumerate(self.run_directories):
            values = dict(zip(self.names, points[index].tolist(), strict=True))
            (key,) = Scenario(spec.solver, 1, (_BUILD,)).compute_keys(RunSpec(values, 0, 0))
            if key in store.records:
                continue
            if not (campaign.runs_directory / key).is_symlink():
                (campaign.runs_directory / key).symlink_to(directory.name)
            digests = spec.solver.setup_digest, f"{_BUILD:x}"
            record = RunRecord(key, *digests, values, 0, 0, [now, index], _WRITER_ID, 1)
            record.reason, record.sources = _find_failure_reason(directory), {}
            record.status = FAILED if record.reason else OK
            records.append(record)
        write_text(campaign.directory / "builds" / compute_digest(_WRITER_ID), f"{_BUILD:016x}\n")
        if records:
            store.append_records(_WRITER_ID, records)
        if order:
            return {"method": "projection", "design": "quadrature", "polynomial_order": order}
        return {"n": len(np.unique(points, axis=0))}


def _match_tensor_grid(space: ParameterSpace, points: FloatArray) -> tuple[int | None, FloatArray]:
    """Return the order and exact nodes if `points` are a Gauss grid, else None and `points`."""
    order = round(len(points) ** (1 / space.dimension)) - 1
    if not 1 <= order <= grids.MAX_ORDER or (order + 1) ** space.dimension != len(points):
        return None, points
    axes = zip(grids.build_tensor_grid(space, order).nodes, points.T, strict=True)
    nodes = np.column_stack([axis[np.abs(x[:, None] - axis).argmin(axis=1)] for axis, x in axes])
    distance = np.abs(space.map_to_unit_cube(nodes) - space.map_to_unit_cube(points)).max()
    is_grid = distance < _NODE_TOLERANCE and len(np.unique(nodes, axis=0)) == len(points)
    return (order, nodes) if is_grid else (None, points)


def _find_failure_reason(run_directory: Path) -> str:
    if not run_directory.is_dir():
        return "its directory has not been fetched"
    logs = sorted(run_directory.glob("JobID-*.error"), key=lambda path: path.stat().st_mtime)
    match = _FATAL_LOG_LINE.search(read_log_tail(logs[-1])) if logs else None
    return f"its job's log says: {match[0].strip()[:200]}" if match else ""
