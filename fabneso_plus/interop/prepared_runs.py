"""Execution of prepared runs, and collection of the files that they wrote."""

import os
import shutil
from collections import Counter
from pathlib import Path

from fabneso_plus.errors import MethodError
from fabneso_plus.interop.prepared_directories import MANIFEST_FILE, OUTPUTS_DIRECTORY, list_files
from fabneso_plus.io.files import compute_file_digest, write_json
from fabneso_plus.runner.scenario import RunSpec
from fabneso_plus.runner.simulator import derive_run_seed
from fabneso_plus.solver.prepared import CONTENT_PARAMETER, PreparedSolver, compute_content_digest
from fabneso_plus.uq.core.simulator import Runs
from fabneso_plus.workflows.study import Study

_LOG_FILES = ("stdout", "stderr")


def evaluate_prepared_runs(study: Study) -> tuple[Runs, dict[str, str]]:
    """Return the runs, and the key of each by the name of its prepared directory."""
    specs = _build_run_specs(study)
    runs, keys = study.evaluate_specs(list(specs.values()))
    members = {}
    for (member, spec), key, is_ok in zip(specs.items(), keys, runs.ok, strict=True):
        content = spec.parameters[CONTENT_PARAMETER]
        outputs = _list_outputs(study, key, member, content)
        # A decoder must not find the partial outputs of a failed run.
        names = [name for name in outputs if is_ok or name in _LOG_FILES]
        for name in names:
            _link_or_copy(outputs[name], study.output_directory / OUTPUTS_DIRECTORY / member / name)
        members[member] = {"content": content, "files": names}
    manifest = {"members": members, "stale": study.input_files.stale}
    write_json(study.output_directory / MANIFEST_FILE, manifest)
    return runs, dict(zip(specs, keys, strict=True))


def _build_run_specs(study: Study) -> dict[str, RunSpec]:
    """Directories with equal content are replicas, each with its own seed."""
    specs, replica_counts = {}, Counter[str]()
    for member, digests in study.input_files.prepared.items():
        content = compute_content_digest(digests)
        replica = replica_counts[content]
        seed = derive_run_seed(study.seed, replica, [float(int(content, 16))])
        values = {**study.fixed_parameters, "prepared": member, CONTENT_PARAMETER: content}
        specs[member] = RunSpec(values, replica, seed if study.solver.takes_seed else 0)
        replica_counts[content] += 1
    return specs


def _list_outputs(study: Study, key: str, member: str, content: str) -> dict[str, Path]:
    """Return the files that a run created or modified."""
    directory = study.campaign.runs_directory / key
    if not directory.is_dir():
        raise MethodError(
            f"The outputs of {member} cannot be copied back, as {directory} is not on this "
            "machine. Repeat the command on the machine that made the run."
        )
    assert isinstance(study.solver, PreparedSolver)
    run_inputs = study.solver.bind_member(content).inputs
    rendered = {*run_inputs.templates, *run_inputs.sessions, *run_inputs.meshes.values()}
    inputs = {**study.input_files.inputs, **study.input_files.prepared[member]}
    return {
        name: path
        for name, path in list_files(directory).items()
        if name not in rendered
        and not name.endswith(".opt")
        and not (
            name in inputs and (path.is_symlink() or compute_file_digest(path) == inputs[name])
        )
    }


def _link_or_copy(source: Path, target: Path) -> None:
    """Hard-link where the file system allows, so that large outputs are not stored twice."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source.resolve(), target)
    except OSError:
        shutil.copy(source, target)
