"""`emulator=auto`: the kind that cross-validates best, among those that apply to an output."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.core.emulator import Emulator, Prediction, TrainingData
from fabneso_plus.uq.emulators.kinds import gp, heteroscedastic, linked, outer_product, treed_gp
from fabneso_plus.uq.emulators.registry import resolve_fit_function
from fabneso_plus.uq.emulators.validation import CrossValidation, predict_by_folds

_SUMMARY_KEYS = ("kind", "nrmse", "coverage", "score")

check_request = gp.check_request


@dataclass(frozen=True)
class KindScore:
    """A kind's cross-validation. Its score is the ranked probability score; lower is better."""

    kind: str
    nrmse: float
    coverage: float
    score: float


@dataclass(frozen=True)
class SelectedEmulator(Emulator):
    """The best kind's emulator, with the scores of all kinds."""

    emulator: Emulator
    kind: str
    scores_by_kind: tuple[KindScore, ...]
    held_out_mean: FloatArray
    held_out_variance: FloatArray

    def predict(self, points: FloatArray) -> Prediction:
        return self.emulator.predict(points)

    def predict_mean(self, points: FloatArray) -> FloatArray:
        return self.emulator.predict_mean(points)

    def cross_validate(self) -> Prediction:
        return Prediction(self.held_out_mean, self.held_out_variance)

    def predict_variance_components(self, points: FloatArray) -> dict[str, FloatArray]:
        return self.emulator.predict_variance_components(points)

    def select_columns(self, columns: IntArray) -> Emulator:
        return self.emulator.select_columns(columns)

    def describe(self) -> dict[str, Any]:
        table = [{key: getattr(row, key) for key in _SUMMARY_KEYS} for row in self.scores_by_kind]
        return {"chosen": self.kind, **self.emulator.describe(), "comparison": table}


def fit(training: TrainingData, generator: np.random.Generator) -> Emulator:
    """Keep the ordinary process unless another kind beats it by a standard error."""
    input_count, seed = training.points.shape[1], generator.integers(1 << 32)
    fitted: dict[str, Emulator] = {}

    def validate_kind(kind: str) -> CrossValidation:
        # Closed forms keep the hyperparameters that the left-out run shaped, which is optimistic.
        fit_kind, kind_generator = (
            resolve_fit_function(kind, input_count),
            np.random.default_rng(seed),
        )
        if kind == "deep_gp":
            fitted[kind] = fit_kind(training, kind_generator)
        held_out = fitted[kind].cross_validate() if kind in fitted else None
        return CrossValidation(
            training.values, *(held_out or predict_by_folds(fit_kind, training, kind_generator))
        )

    validations = {"gp": validate_kind("gp")}
    if validations["gp"].is_constant:
        return resolve_fit_function("gp", input_count)(training, generator)
    validations |= {
        kind: validate_kind(kind)
        for kind in CandidateFilter().list_kinds(training, validations["gp"])
    }
    scores = {kind: item.compute_crps() for kind, item in validations.items()}
    gains = {kind: scores["gp"] - item for kind, item in scores.items()}
    significant = [
        kind for kind, item in gains.items() if item.mean() > item.std() / np.sqrt(len(item))
    ]
    winner = max(significant, key=lambda kind: gains[kind].mean(), default="gp")
    scores_by_kind = tuple(
        KindScore(kind, item.nrmse, item.compute_coverage(), float(scores[kind].mean()))
        for kind, item in validations.items()
    )
    emulator = fitted.get(winner) or resolve_fit_function(winner, input_count)(training, generator)
    return SelectedEmulator(
        emulator, winner, scores_by_kind, validations[winner].mean, validations[winner].variance
    )


@dataclass(frozen=True)
class CandidateFilter:
    """Which kinds apply to an output.

    Attributes:
        max_runs, max_deep_runs: Above these a kind takes minutes, so it must be named to be used.
        min_noisy_error: The relative error of `gp` from which the runs may be noisy.
    """

    max_runs: int = 1000
    max_deep_runs: int = 300
    max_simplex_inputs: int = 3
    min_subspace_inputs: int = 8
    min_noisy_error: float = 0.01

    def list_kinds(self, training: TrainingData, baseline: CrossValidation) -> list[str]:
        run_count, value_count = training.values.shape
        distinct_count = len(np.unique(training.points, axis=0))
        is_profile = value_count >= outer_product.MIN_LOCATIONS
        is_random = (
            distinct_count < run_count
            or heteroscedastic.get_reported_variances(training) is not None
        )
        may_be_noisy = is_random or (baseline.nrmse > self.min_noisy_error and not is_profile)
        input_count = training.points.shape[1]
        is_scalar_with_enough_runs = (
            not is_profile and distinct_count >= 20 and run_count <= self.max_runs
        )
        is_full_rank = np.linalg.matrix_rank(training.points - training.points[0]) == input_count
        is_chain = bool(training.context.get("stages"))
        applies = {
            "outer_product": is_profile,
            "linked": is_chain and linked.find_stage(training.name, training)["inputs"],
            "heteroscedastic": may_be_noisy and distinct_count >= 10,
            "treed_gp": not is_profile and 3 * treed_gp.MIN_LEAF_RUNS <= run_count <= self.max_runs,
            "deep_gp": not is_profile and distinct_count >= 10 and run_count <= self.max_deep_runs,
            "simplex": is_scalar_with_enough_runs
            and is_full_rank
            and not is_random
            and input_count <= self.max_simplex_inputs,
            "active_subspace": is_scalar_with_enough_runs
            and input_count >= self.min_subspace_inputs,
        }
        return [kind for kind, is_applicable in applies.items() if is_applicable]
