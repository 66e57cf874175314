"""Translation of FabNESO's neso_pce_analysis into a read-only pce_analysis."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field

from fabneso_plus.campaign.directory import Campaign
from fabneso_plus.campaign.request import read_requests
from fabneso_plus.config.machines import Machine
from fabneso_plus.config.model import DEFAULT_EXTRACTOR, Config, Stage, load_config
from fabneso_plus.config.options import Delegation, StudyOptions, resolve_machine
from fabneso_plus.errors import InputError
from fabneso_plus.interop.fabneso_options import COLLOCATION_VARIANT
from fabneso_plus.interop.fabneso_results import SAMPLES_FILE, FabNESOResults
from fabneso_plus.reporting.summary_file import SUMMARY_FILE
from fabneso_plus.solver.inputs import find_extractor_files
from fabneso_plus.workflows.study import StudySpec

_TASK = "neso_pce_analysis"
_READ_ONLY_REASON = (
    f"{_TASK} makes no runs, and the directory lacks some that it needs: there are too few, or "
    "the solver has been rebuilt. Repeat neso_pce_ensemble, or use pce_analysis."
)


class AnalysisOptions(StudyOptions):
    positional: ClassVar[tuple[str, ...]] = ("config", "results_dir", "extract_outputs_script")

    config: str | Path = Field(description="The config that contains the script")
    extract_outputs_script: str = Field(
        default=DEFAULT_EXTRACTOR, description="Reads each run's outputs"
    )


def translate_analysis(
    options: AnalysisOptions, scratch: Path, resolve: Callable[[Delegation], StudySpec]
) -> Delegation:
    """Return the equivalent call, whose config is built in `scratch`.

    A results directory that FabNESO wrote is first imported as a campaign.
    """
    machine = resolve_machine(options)
    directory, output_config = _find_results(options, machine), _load_output_config(options)
    if not machine.runs_in_process:
        machine = Machine.model_validate({"name": "localhost"})
    common = {"machine": machine, "results_dir": directory}
    common |= {"seed": options.seed, "dry_run": options.dry_run}

    def delegate(config: Config, arguments: dict[str, Any]) -> Delegation:
        command = options.format_command(_TASK)
        return Delegation("pce_analysis", common | arguments, config, command, _READ_ONLY_REASON)

    if not (directory / SAMPLES_FILE).exists():
        return delegate(*_translate_ensemble(Campaign(directory), output_config, scratch, options))
    results = FabNESOResults.read(directory)
    templates = tuple(f"{{{{ {name} }}}}" for name in results.names)
    stage = Stage(executable=results.solver_name, arguments=templates)
    config = _attach_outputs(Config(directory=scratch, solver=(stage,)), output_config, {})
    call = delegate(config, {"parameters": results.infer_ranges(options.parameters)})
    Campaign(directory).create()
    return replace(call, arguments={**call.arguments, **results.import_runs(resolve(call))})


def _find_results(options: AnalysisOptions, machine: Machine) -> Path:
    path = Path(options.results_dir or options.name or "").expanduser()
    for directory in (path, machine.results_root / path) if path.parts else ():
        if (directory / SAMPLES_FILE).exists() or Campaign(directory).exists():
            return directory.resolve()
    roots = {path.resolve(), machine.results_root}
    ensembles = [str(match.parent) for root in roots for match in sorted(root.glob("*/ensemble"))]
    raise InputError(
        f"{_TASK} needs results_dir=, the directory of one ensemble, and '{path}' is not one."
        + (f" There are: {', '.join(ensembles[:5])}." if ensembles else "")
    )


def _load_output_config(options: AnalysisOptions) -> Config:
    """Load the config, of which only the outputs and the extractor are used."""
    config = load_config(str(options.config))
    if "extract_outputs_script" in options.model_fields_set:
        config = config.model_copy(update={"extractor": options.extract_outputs_script})
    is_needed = config.extractor != DEFAULT_EXTRACTOR or not config.stages[-1].outputs
    is_missing = not (config.stages[-1].python or (config.directory / config.extractor).is_file())
    if is_needed and is_missing:
        raise InputError(f"extract_outputs_script={config.extractor} is not in {config.directory}.")
    return config


def _attach_outputs(config: Config, output_config: Config, inputs: Mapping[str, Path]) -> Config:
    """Link the runs' original inputs and the current extractor into the config's directory."""
    script = output_config.directory / output_config.extractor
    rebased = output_config.model_copy(
        update={"directory": script.parent, "extractor": script.name}
    )
    scripts = {name: script.parent / name for name in find_extractor_files(rebased, inputs)}
    for name, path in {**inputs, **scripts}.items():
        (config.directory / name).parent.mkdir(parents=True, exist_ok=True)
        (config.directory / name).symlink_to(path)
    update = {"outputs": output_config.stages[-1].outputs, "extractor": script.name}
    return config.model_copy(update=update | {"observations": {}})


def _translate_ensemble(
    campaign: Campaign, output_config: Config, scratch: Path, options: AnalysisOptions
) -> tuple[Config, dict[str, Any]]:
    stored = next((entry for entry in read_requests(campaign) if entry.task == "ensemble"), None)
    if not (stored and (campaign.directory / "ensemble" / SUMMARY_FILE).exists()):
        raise InputError(
            f"{campaign.directory} has no finished ensemble. Wait for it, and use fetch_results."
        )
    if options.parameters:
        raise InputError(f"{_TASK} has no option '{next(iter(options.parameters))}'.")
    snapshot, design = stored.load_config(campaign), stored.options["design"]
    inputs = {name: snapshot.directory / name for name in stored.files["inputs"]}
    config = _attach_outputs(
        snapshot.model_copy(update={"directory": scratch}), output_config, inputs
    )
    arguments = {key: stored.options[key] for key in ("parameters", "solver", "processes", "seed")}
    if design in ("quadrature", "sparse_grid"):
        order = stored.options["polynomial_order"]
        arguments |= {"method": "projection", "design": design, "polynomial_order": order}
    elif COLLOCATION_VARIANT in (design or ""):
        arguments["method"] = "regression"
    return config, arguments
