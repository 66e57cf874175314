"""The candidate emulators of a target, and the choice between them by held-out skill."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fabneso_plus.uq.core.arrays import BoolArray, FloatArray
from fabneso_plus.uq.core.emulator import Emulator, Prediction, TrainingData
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.core.simulator import Runs
from fabneso_plus.uq.emulators.kinds import treed_gp
from fabneso_plus.uq.emulators.surrogate import (
    FittedOutput,
    Surrogate,
    drop_duplicate_runs,
    fit_surrogate,
)
from fabneso_plus.uq.emulators.validation import CrossValidation
from fabneso_plus.uq.history_matching.shared_emulator import SharedColumns
from fabneso_plus.uq.history_matching.targets import ObservationTarget
from fabneso_plus.uq.history_matching.warping import OutputWarp, WarpedEmulator, list_warps


@dataclass(frozen=True)
class Candidate:
    """An emulator of a target's values, validated on the runs nearest to the NROY space.

    Attributes:
        inner: The emulator, and `validation` its errors, after `warp` if there is one.
        label: The kind and the transform, for the report.
    """

    inner: Emulator
    validation: CrossValidation
    label: str
    warp: OutputWarp | None = None

    @property
    def emulator(self) -> Emulator:
        return WarpedEmulator(self.inner, self.warp) if self.warp else self.inner

    def compute_output_validation(self) -> CrossValidation:
        """Return `validation` in the output's units."""
        validation = self.validation
        if self.warp is None:
            return validation
        held_out = self.warp.linearise_prediction(Prediction(validation.mean, validation.variance))
        return CrossValidation(self.warp.invert_values(validation.values), *held_out)

    def compute_log_score(self, degrees_of_freedom: int = 4) -> float:
        """Return minus the mean held-out log density of the output itself, under Student's t."""
        values, mean, variance = (
            self.validation.values,
            self.validation.mean,
            self.validation.variance + 1e-300,
        )
        squares = np.minimum((values - mean) ** 2, 1e12 * variance) / variance
        scores = np.log(variance) + (degrees_of_freedom + 1) * np.log1p(
            squares / degrees_of_freedom
        )
        slopes = self.warp.compute_log_slopes(self.warp.invert_values(values)) if self.warp else 0.0
        return float(np.mean(scores / 2 - slopes))


@dataclass(frozen=True)
class TrainingSet:
    """Successful or failed `runs`, of which those at `local_points` (n, d) validate an emulator."""

    runs: Runs
    local_points: FloatArray

    def find_local_rows(self, surrogate: Surrogate) -> BoolArray:
        local = {point.tobytes() for point in self.local_points}
        return np.array([point.tobytes() in local for point in surrogate.points])

    def build_candidates(
        self, surrogate: Surrogate, targets: Sequence[ObservationTarget]
    ) -> dict[str, Candidate]:
        """Return the candidate of each target from a surrogate of the outputs themselves."""
        rows, candidates = self.find_local_rows(surrogate), {}
        for target in targets:
            fitted = surrogate.outputs[target.output]
            candidates[target.output] = Candidate(
                fitted.emulator.select_columns(target.columns),
                fitted.validation[np.ix_(rows, target.columns)],
                surrogate.kind,
            )
        return candidates


@dataclass(frozen=True)
class EmulatorSelector:
    """Fits alternatives to a stationary process of each output by itself.

    Attributes:
        min_shared_outputs: From this many outputs of at most `max_small_values` values, they are
            emulated together, through their principal components.
        max_targets: Alternatives are fitted to so many targets in a wave, the least accurate.
        min_error: A target's relative cross-validation error below which none is fitted.
        min_tree_error: That of the best transform from which a treed process is tried, on at most
            `max_small_values` values and `max_tree_runs` runs.
        max_warped_values: Larger outputs are not transformed.
    """

    min_shared_outputs: int = 13
    max_small_values: int = 4
    max_targets: int = 4
    min_error: float = 0.03
    min_tree_error: float = 0.2
    max_tree_runs: int = 150
    max_warped_values: int = 2000

    def is_shared(self, targets: Sequence[ObservationTarget], runs: Runs) -> bool:
        """An output that is missing or too short is left for the problem's own fit to report."""
        sizes = {name: math.prod(values.shape[1:]) for name, values in runs.outputs.items()}
        is_small = all(
            target.columns.max() < sizes.get(target.output, 0) <= self.max_small_values
            for target in targets
        )
        return is_small and len(targets) >= self.min_shared_outputs

    def fit_shared(
        self,
        space: ParameterSpace,
        training: TrainingSet,
        targets: Sequence[ObservationTarget],
        key: str,
    ) -> dict[str, Candidate]:
        """Return each target's candidate from one emulator, which `key` identifies."""
        values = np.hstack([target.extract_values(training.runs) for target in targets])
        fitted, rows = _fit_values(space, training, values, "gp")
        candidates, stop = {}, 0
        for target in targets:
            columns = np.arange(stop, stop := stop + len(target.values))
            emulator = SharedColumns(fitted.emulator, columns, key)
            validation = fitted.validation[np.ix_(rows, columns)]
            candidates[target.output] = Candidate(emulator, validation, "gp, shared")
        return candidates

    def find_inaccurate_outputs(self, candidates: Mapping[str, Candidate]) -> list[str]:
        errors = {name: item.validation.nrmse for name, item in candidates.items()}
        names = [name for name in errors if errors[name] > self.min_error]
        return sorted(names, key=lambda name: -errors[name])[: self.max_targets]

    def fit_alternatives(
        self,
        space: ParameterSpace,
        training_sets: Sequence[TrainingSet],
        target: ObservationTarget,
        baseline: Candidate,
        cutoff: float,
    ) -> Iterator[list[Candidate]]:
        """Yield the candidates of each transform or kind. The last training set is the largest."""
        largest, value_count = training_sets[-1], len(target.values)
        if value_count > self.max_warped_values:
            return

        def fit_candidate(training: TrainingSet, kind: str, warp: OutputWarp | None) -> Candidate:
            values = target.extract_values(training.runs)
            values = warp.transform_values(values) if warp else values
            fitted, rows = _fit_values(space, training, values, kind)
            label = f"gp, {warp.kind}" if warp else kind
            return Candidate(fitted.emulator, fitted.validation[rows], label, warp)

        error = baseline.validation.nrmse
        for warp in list_warps(target, target.extract_values(largest.runs.successful), cutoff):
            group = [fit_candidate(training, "gp:scale=linear", warp) for training in training_sets]
            error = min(error, *(candidate.validation.nrmse for candidate in group))
            yield group
        if isinstance(baseline.inner, SharedColumns):
            yield [fit_candidate(training, "gp", None) for training in training_sets]
        is_small = value_count <= self.max_small_values and len(largest.runs) <= self.max_tree_runs
        if is_small and error > self.min_tree_error and _has_cut(space, largest.runs, target):
            yield [fit_candidate(largest, "treed_gp", None)]


def _has_cut(space: ParameterSpace, runs: Runs, target: ObservationTarget) -> bool:
    """Return whether a tree splits the runs. One fit costs a sixth of a validated one."""
    runs = drop_duplicate_runs(runs.successful)
    training = TrainingData(space.encode_features(runs.points), target.extract_values(runs))
    emulator = treed_gp.fit(training, create_generator(len(runs), "tree"))
    return any(group.describe().get("parts", 1) > 1 for group in emulator.groups)


def _fit_values(
    space: ParameterSpace, training: TrainingSet, values: FloatArray, kind: str
) -> tuple[FittedOutput, BoolArray]:
    """Return the fit to (runs, values), and which of its runs are local."""
    runs = replace(training.runs, outputs={"y": values})
    surrogate = fit_surrogate(space, runs, kind, seed=len(runs), probe_count=8)
    return surrogate.outputs["y"], training.find_local_rows(surrogate)
