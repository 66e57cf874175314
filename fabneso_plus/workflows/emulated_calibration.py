"""Connects the emulator kinds of the emulation tasks to calibration."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from fabneso_plus.runner.coordinates import CommonCoordinate
from fabneso_plus.runner.output_assembly import COORDINATE_SUFFIX
from fabneso_plus.solver.protocol import OutputValue
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.observations import Observations
from fabneso_plus.uq.core.simulator import Runs
from fabneso_plus.workflows import emulation
from fabneso_plus.workflows.interpolating_simulator import InterpolatingSimulator
from fabneso_plus.workflows.study import Study

if TYPE_CHECKING:
    from fabneso_plus.uq.calibration.emulator_refinement import ObservationEmulator
    from fabneso_plus.uq.emulators.surrogate import Surrogate


class RecordingSimulator(InterpolatingSimulator):
    """Keeps every run on the solver's own coordinates, on which emulators are fitted."""

    def __init__(self, study: Study, observations: Observations) -> None:
        super().__init__(study, observations)
        self._context, self._batches = (study, observations), list[Runs]()

    def interpolate_runs(self, runs: Runs) -> Runs:
        self._batches.append(runs)
        return super().interpolate_runs(runs)

    def fit_emulator(self, kind: str) -> ObservationEmulator:
        (study, observations), (runs, grids) = self._context, _join_batches(self._batches)
        names = select_emulated_outputs(observations)
        surrogate = emulation.fit_study_surrogate(
            study, runs, kind, names, coordinates={**study.coordinates, **grids}
        )
        return build_observation_emulator(study, observations, surrogate)


def _join_batches(batches: list[Runs]) -> tuple[Runs, dict[str, FloatArray]]:
    """Interpolate the outputs that hold their own coordinates to a common one, and return it."""
    runs = Runs.concatenate(*batches)
    outputs, grids, successes = dict(runs.outputs), {}, runs.successful.outputs
    for key in [key for key in outputs if key.endswith(COORDINATE_SUFFIX) and runs.ok.any()]:
        del outputs[key]
        name = key.removesuffix(COORDINATE_SUFFIX)
        series = [
            OutputValue(values[np.isfinite(coordinate)], coordinate[np.isfinite(coordinate)])
            for values, coordinate in zip(successes[name], successes[key], strict=True)
        ]
        coordinates = [item.coordinate for item in series]
        grid = CommonCoordinate.from_finest(coordinates).restrict_to(coordinates)
        rows = np.array(list(map(grid.align_values, series)))
        outputs[name], grids[name] = np.full((len(runs), *rows.shape[1:]), np.nan), grid.points
        outputs[name][runs.ok] = rows
    return replace(runs, outputs=outputs), grids


def select_emulated_outputs(observations: Observations) -> list[str] | None:
    """Return the observed outputs, or None for all, since a coordinate may be another output."""
    has_coordinates = any(observed.coordinates is not None for observed in observations)
    return None if has_coordinates else list(observations.names)


def build_observation_emulator(
    study: Study, observations: Observations, surrogate: Surrogate
) -> ObservationEmulator:
    from fabneso_plus.uq.calibration.emulator_refinement import ObservationEmulator

    simulator = InterpolatingSimulator(study, observations)

    def interpolate_outputs(
        outputs: dict[str, FloatArray], points: FloatArray
    ) -> dict[str, FloatArray]:
        grids = {
            name + COORDINATE_SUFFIX: np.broadcast_to(grid, (len(points), len(grid)))
            for name, fitted in surrogate.outputs.items()
            if (grid := fitted.coordinates) is not None
        }
        runs = simulator.interpolate_runs(Runs(points, outputs | grids, np.ones(len(points), bool)))
        return {name: runs.outputs[name] for name in outputs}

    def predict_variances(points: FloatArray) -> FloatArray:
        outputs = {
            name: prediction.variance if name in observations.names else prediction.mean
            for name, prediction in surrogate.predict(points).items()
        }
        return observations.select_values(interpolate_outputs(outputs, points))

    return ObservationEmulator(
        lambda points: interpolate_outputs(surrogate.predict_mean(points), points),
        predict_variances,
    )
