"""Synthetic observations of every experiment, at one draw of the shared parameters."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import yaml

from fabneso_plus.config.observations import ObservationSpec
from fabneso_plus.reporting.runs.synthetic_observations import write_observations
from fabneso_plus.reporting.task_report import TaskReport
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.workflows.study import Study
from fabneso_plus.workflows.synthetic_observations import synthesize_observations


def observe_experiments(
    study: Study, select_entries: Callable[[Study], dict[str, ObservationSpec]], replica: int
) -> TaskReport:
    """Observe the outputs that `select_entries` returns for each experiment, in one round."""
    draw = study.space.draw_samples(1, create_generator(study.seed, "truth"))
    shared = dict(zip(study.space.names, draw[0], strict=True))
    truth: dict[str, Any] = study.fixed_parameters | study.space.build_solver_inputs(draw)[0]
    members = {name: study.select_scenario(name) for name in study.config.experiments}
    calls, outputs = [], []
    for name, member in members.items():
        own = set(map(member.solver.match_parameter, study.config.experiments[name].parameters))
        point = member.space.draw_samples(1, create_generator(study.seed, "truth", name))
        for column, key in enumerate(member.space.names):
            if key not in own:
                point[0, column] = shared[study.solver.match_parameter(key) or key]
        values = member.space.build_solver_inputs(point)[0]
        truth |= {f"{name}.{key}": value for key, value in values.items() if key in own}
        replicas = np.array([replica if member.solver.takes_seed else 0])
        member.start_runs(point, replicas)
        calls.append(partial(member.simulator.evaluate_points, point, replicas))
    for (name, member), runs in zip(members.items(), study.call_in_one_round(calls), strict=True):
        member.require_successes(runs)
        # Experiments that observe the same output must not draw the same noise.
        member.seed = int(create_generator(study.seed, "noise", name).integers(1 << 62))
        for output, entry in select_entries(member).items():
            observed = synthesize_observations(member, output, entry, runs)
            labelled = entry.model_copy(update={"column": entry.column or output})
            outputs.append(replace(observed, name=f"{name}.{output}", spec=labelled))
    report = write_observations(study.output_directory, outputs, truth)
    sections = {
        name: {"parameters": experiment.parameters, "observations": {}}
        for name, experiment in study.config.experiments.items()
    }
    for key, entry in report.summary["observations"].items():
        name, _, output = key.partition(".")
        sections[name]["observations"][output] = entry
    text = yaml.safe_dump({"experiments": sections}, default_flow_style=None, sort_keys=False)
    (study.output_directory / "observations.yml").write_text(text, encoding="utf-8")
    return report
