"""Bind a config to a `Solver`: locate its programs, and validate its input files."""

import os
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

from fabneso_plus.config.model import Config, Stage
from fabneso_plus.config.steps import Step
from fabneso_plus.errors import InputError, suggest_name
from fabneso_plus.io.files import compute_digest, is_inside_directory
from fabneso_plus.solver.chain import SolverChain, StageSolver
from fabneso_plus.solver.dependencies import SCRIPT_SUFFIXES
from fabneso_plus.solver.executable import ExecutableSolver
from fabneso_plus.solver.function.process import ConfigFiles
from fabneso_plus.solver.function.signature import FunctionSignature
from fabneso_plus.solver.function.solver import FunctionSolver
from fabneso_plus.solver.nektar.session import SESSION_SUFFIXES
from fabneso_plus.solver.prepared import MemberDigests, PreparedSolver
from fabneso_plus.solver.rendering import RunInputs
from fabneso_plus.solver.steps import BoundStep, inspect_scripts

PROXY_PREFIX = "proxy:"
# A proxy's revision is part of its runs' keys. Replace it whenever the proxy's results change.
PROXY_REVISIONS = {
    "anisotropic_heat": "888c8682b8cc041ca5f4a3b04b1c500d280962b34f2274534c2e82c2e0cee021",
    "two_stream_proxy": "13e72fbaf524f4c14d8be1578c87c1f341f80f0a17b7f17cd2b4b3f2635869fd",
}
_PROXY_CONFIGS = {
    "Electrostatic2D3V": "two_stream_proxy",
    "Helmholtz2D": "anisotropic_heat",
    "H3LAPD": "driftwave",
    "DriftReduced": "driftwave",
}


@dataclass(frozen=True)
class InputDigests:
    """The digests of a config's files, by relative path. The field names are stored keys.

    Attributes:
        inputs: The files that are part of each run's key.
        unkeyed: The other files that runs see. One is a dependency only once a run has read it.
        directories: The directories that hold none of these files.
        stale: The output files among the prepared runs' files, which are not inputs.
    """

    inputs: Mapping[str, str]
    extractor: Mapping[str, str]
    prepared: MemberDigests = field(default_factory=dict)
    stale: Sequence[str] = ()
    unkeyed: Mapping[str, str] = field(default_factory=dict)
    directories: Sequence[str] = ()


def list_installed_programs(config: Config) -> list[str]:
    """Return the executables that the config expects to be installed on the machine."""
    native = (stage for stage in config.stages if not stage.container)
    names = {step.executable: None for stage in native for step in stage.resolved_steps}
    return [n for n in names if not (n.startswith(PROXY_PREFIX) or _is_config_file(n, config))]


def list_required_programs(config: Config, container_runtime: str) -> list[str]:
    """Return the installed executables, and the tools that start them or read their outputs."""
    native = [stage for stage in config.stages if not stage.container]
    tools = ["FieldConvert"] * any(spec.line for stage in native for spec in stage.output_specs)
    tools += container_runtime.split()[:1] * (len(native) < len(config.stages))
    return [*list_installed_programs(config), *tools]


def list_container_images(config: Config) -> list[str]:
    """Return the container images that are absolute paths on the machine."""
    return [s.container for s in config.stages if s.container and s.container.startswith("/")]


def build_missing_image_error(path: str, machine: str) -> InputError:
    return InputError(f"The container image {path} is not on {machine}. Copy it there.")


def find_program(name: str, search_path: str) -> Path | None:
    path = shutil.which(Path(name).expanduser(), path=search_path)
    return Path(path).absolute() if path else None


def build_missing_program_error(name: str, machine: str, bin_directory: str | None) -> InputError:
    searched = f"in {bin_directory}, " if bin_directory else ""
    proxy = _PROXY_CONFIGS.get(name)
    return InputError(
        f"The program '{name}' is not in the config directory, {searched}or on the PATH of "
        f"{machine}. Install it, or set neso_bin_dir to its directory in machines_user.yml."
        + (f" The config {proxy} has a small proxy for a similar model." if proxy else "")
    )


def bind_solver(config: Config, files: InputDigests, search_path: str) -> StageSolver | SolverChain:
    """Return the config's solver. A program that is not installed here keeps its bare name."""
    *upstream, last = config.stages
    if files.prepared and (upstream or last.python):
        raise InputError("Prepared runs need one executable, not a Python function or a chain.")
    if not all(stage.outputs for stage in upstream):
        raise InputError("Each solver of a chain but the last must list its outputs.")
    stages = [_bind_stage(s, config, replace(files, extractor={}), search_path) for s in upstream]
    stages.append(_bind_stage(last, config, files, search_path))
    first = stages[0]
    if type(first) is ExecutableSolver and config.state_space is None:
        first.inputs.validate_linked_files()
    return SolverChain(tuple(stages)) if upstream else first


def _bind_stage(stage: Stage, config: Config, files: InputDigests, search_path: str) -> StageSolver:
    directory, names = config.directory, list(files.inputs)
    if stage.python:
        return _bind_function(stage, config, files)
    if not stage.resolved_steps:
        raise InputError(
            f"{directory} names no solver. Add solver=NAME to the command, or set "
            "solver.executable in its config.yml, which the task init can generate."
        )
    for name, specs in stage.outputs.items():
        if not all(spec.file for spec in specs):
            raise InputError(f"outputs.{name} needs the file that it is read from.")
    for member, digests in (files.prepared or {"": {}}).items():
        location = f"the prepared run {member}, or in {directory}" if member else str(directory)
        _validate_arguments(stage, location, [*names, *files.unkeyed, *digests])
    inputs = RunInputs.load(directory, names, stage.resolved_arguments, stage.new_parameters)
    bound = [_bind_step(step, stage, config, search_path) for step in stage.resolved_steps]
    steps, identities = zip(*bound, strict=True)
    identity: object = identities[0]
    if stage.steps or stage.stdin or stage.mpi is False:
        identity = [(i, s.uses_launcher, s.stdin) for i, s in zip(identities, steps, strict=True)]
    tool_path = os.pathsep.join(
        [*(str(Path(s.command[0]).parent) for s in steps if not s.is_config_file), search_path]
    )
    field_convert = None if stage.container else find_program("FieldConvert", tool_path)
    # A tuning file changes Nektar++'s speed, not its results.
    static = [name for name in (*inputs.static, *inputs.meshes) if not name.endswith(".opt")]
    digest = compute_digest(identity, stage.container, [(n, files.inputs[n]) for n in static])
    scripts = sorted(files.extractor.items())
    extractor_digest = compute_digest(config.extractor, scripts) if scripts else None
    field_command = (str(field_convert or "FieldConvert"),)
    inputs = inputs.add_unkeyed_files(list(files.unkeyed), files.directories)
    fields = (stage, inputs, steps, field_command, digest, extractor_digest, config.extractor)
    return PreparedSolver(*fields, files.prepared) if files.prepared else ExecutableSolver(*fields)


def _bind_function(stage: Stage, config: Config, files: InputDigests) -> FunctionSolver:
    file, _, name = (stage.python or "").rpartition(":")
    path = config.directory / file
    if path.exists() and not _is_config_file(file, config):
        raise InputError(
            f"The solver's file {file} must be in {config.directory}, or linked there."
        )
    for output, (spec, *_) in stage.outputs.items():
        if spec.file:
            raise InputError(f"outputs.{output} names a file, but a Python solver returns values.")
    signature = FunctionSignature.read(path, name)
    digest = compute_digest(stage.python, stage.vectorised, sorted(files.inputs.items()))
    declared = tuple(config.parameters)
    visible = ConfigFiles(config.directory, (*files.inputs, *files.unkeyed), (*files.directories,))
    return FunctionSolver(stage, visible, path, name, signature, digest, declared)


def _is_config_file(name: str, config: Config) -> bool:
    return is_inside_directory(name) and (config.directory / name).is_file()


def _bind_step(step: Step, stage: Stage, config: Config, search_path: str) -> tuple[BoundStep, str]:
    """Return the bound step, and its program's identity in run keys."""
    command, identity = _resolve_program(step.executable, stage, config, search_path)
    uses_launcher, is_unverified = bool(step.mpi), False
    if step.mpi is None and not stage.steps:
        names = (name for name in step.arguments if name.endswith(SCRIPT_SUFFIXES))
        scripts = (config.directory / f"{n}{suffix}" for n in names for suffix in ("", ".j2"))
        uses_launcher, is_unverified = inspect_scripts([Path(command[0]), *scripts])
    if is_config_file := _is_config_file(step.executable, config):
        command = (step.executable,)
    flags = is_config_file, uses_launcher, is_unverified
    return BoundStep(step.executable, command, *flags, step.stdin), identity


def _resolve_program(
    name: str, stage: Stage, config: Config, search_path: str
) -> tuple[tuple[str, ...], str]:
    """Return the command that starts a program, and the program's identity in run keys."""
    if name.startswith(PROXY_PREFIX):
        proxy = name.removeprefix(PROXY_PREFIX)
        if proxy not in PROXY_REVISIONS:
            raise InputError(f"There is no proxy '{proxy}'. {suggest_name(proxy, PROXY_REVISIONS)}")
        return (sys.executable, "-m", f"fabneso_plus.proxies.{proxy}"), PROXY_REVISIONS[proxy]
    program: Path | str = config.directory / name
    if not _is_config_file(name, config):
        program = name if stage.container else find_program(name, search_path) or name
    elif not os.access(program, os.X_OK):
        raise InputError(f"{program} is not executable. Run chmod +x on it.")
    return (str(program),), Path(name).name


def _validate_arguments(stage: Stage, location: str, input_names: Iterable[str]) -> None:
    available = sorted({name.removesuffix(".j2") for name in input_names})
    # A later step may read what an earlier one has written.
    first = stage.resolved_steps[0]
    if first.stdin and Path(first.stdin).as_posix() not in available:
        hint = suggest_name(first.stdin, available)
        raise InputError(f"stdin: {first.stdin} is not a file in {location}. {hint}")
    for previous, argument in pairwise(("", *first.arguments)):
        if previous in ("-o", "--output") or argument.startswith("-") or "{" in argument:
            continue
        is_script = argument.endswith(".py") and not Path(argument).is_absolute()
        is_input = is_script or argument.endswith(SESSION_SUFFIXES)
        if is_input and Path(argument).as_posix() not in available:
            default = (
                " (the default; set solver.arguments)"
                if stage.arguments is None and not stage.steps
                else ""
            )
            raise InputError(
                f"The solver's argument {argument}{default} is not a file in {location}. "
                f"{suggest_name(argument, available)}"
            )
