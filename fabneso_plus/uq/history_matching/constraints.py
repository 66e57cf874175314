"""Fitting each wave's emulators, and validating them before they rule anything out."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.core.emulator import Prediction
from fabneso_plus.uq.core.simulator import Runs
from fabneso_plus.uq.emulators.surrogate import Surrogate
from fabneso_plus.uq.emulators.validation import CrossValidation
from fabneso_plus.uq.history_matching.implausibility import (
    ImplausibilityConstraint,
    ImplausibilityModel,
)
from fabneso_plus.uq.history_matching.selection import Candidate, EmulatorSelector, TrainingSet
from fabneso_plus.uq.history_matching.shared_emulator import PredictionCache
from fabneso_plus.uq.history_matching.targets import ObservationTarget
from fabneso_plus.uq.history_matching.warping import WarpedEmulator

type SurrogateFitter = Callable[[Runs], Surrogate]

# Ends the widening of an emulator whose variance is zero.
_MAX_WIDENING = 1e12


@dataclass(frozen=True)
class ConstraintBuilder:
    """Builds and revalidates the constraints of an `ImplausibilityModel`.

    Attributes:
        safety_factor: Multiplies the cross-validated widening, since errors are heavy-tailed.
        widening_increment: The repeated further factor, until no matching run is ruled out.
        max_extra_widening: An emulator that needs more such widening is invalid.
        max_training_runs: The size limit of the global emulator's training set.
        probe_count: The NROY samples at which emulators and profile values are compared.
        max_active_values: The number of tested values of a long profile.
        evenly_spaced_values: How many of those are evenly spaced; the rest rule out the most.
        reconciliation_count: The points at which earlier waves are compared with the latest.
        sure_margin: A point surely matches if it does so many standard deviations from the mean.
        selector: With None, only the problem's own emulators are used.
    """

    safety_factor: float = 1.5
    widening_increment: float = 1.1
    max_extra_widening: float = 5.0
    max_training_runs: int = 600
    probe_count: int = 500
    max_active_values: int = 100
    evenly_spaced_values: int = 25
    reconciliation_count: int = 2000
    sure_margin: float = 2.0
    selector: EmulatorSelector | None = field(default_factory=EmulatorSelector)

    def revalidate_constraints(self, model: ImplausibilityModel, runs: Runs) -> ImplausibilityModel:
        """Widen the constraints that new, held-out `runs` show to be overconfident."""
        if not len(runs := runs.successful):
            return model
        constraints, cache = [], PredictionCache(model.space.encode_features(runs.points))
        for constraint in model.constraints:
            emulator, warp = constraint.emulator, None
            values = constraint.target.extract_values(runs)
            if isinstance(emulator, WarpedEmulator):
                warp, emulator = emulator.warp, emulator.inner
                values = warp.transform_values(values)
            validation = CrossValidation(values, *cache.predict(emulator))
            candidate = Candidate(emulator, validation, constraint.label, warp)
            widening, _ = self._find_widening(constraint.target, candidate, model.cutoff)
            constraints.append(replace(constraint, widening=max(constraint.widening, widening)))
        return replace(model, constraints=tuple(constraints))

    def add_constraints(
        self,
        model: ImplausibilityModel,
        runs: Runs,
        fit_surrogate: SurrogateFitter,
        samples: FloatArray,
        local_count: int,
    ) -> ImplausibilityModel:
        """Add a wave: per target, the global or local emulator with less variance at `samples`.

        The local one is fitted to the `local_count` runs of lowest misfit, because distant runs
        degrade the fit of a non-stationary output. Both are validated on those runs, where an
        alternative from `selector` replaces them if its log score is better.
        """
        training_sets = self._list_training_sets(model, runs, local_count)
        cache = PredictionCache(model.space.encode_features(samples[: self.probe_count]))
        wave, selector = 1 + len(model.constraints) // len(model.targets), self.selector
        if selector and selector.is_shared(model.targets, runs):
            fits = [
                selector.fit_shared(model.space, training, model.targets, f"{wave}.{index}")
                for index, training in enumerate(training_sets)
            ]
        else:
            fits = [
                training.build_candidates(fit_surrogate(training.runs), model.targets)
                for training in training_sets
            ]

        def build_constraint(
            target: ObservationTarget, item: Candidate
        ) -> ImplausibilityConstraint:
            widening, is_valid = self._find_widening(target, item, model.cutoff)
            nrmse, indices = item.validation.nrmse, np.arange(len(target.values))
            return ImplausibilityConstraint(
                wave, target, item.emulator, nrmse, widening, is_valid, indices, item.label
            )

        def rank_candidate(target: ObservationTarget, item: Candidate) -> tuple[bool, float]:
            constraint = build_constraint(target, item)
            variances = cache.predict(item.inner).variance * constraint.widening**2
            return not constraint.is_valid, np.log(variances + 1e-300).mean()

        best = {
            target.output: min(
                (fit[target.output] for fit in fits), key=partial(rank_candidate, target)
            )
            for target in model.targets
        }
        inaccurate = selector.find_inaccurate_outputs(best) if selector else []
        constraints = list(model.constraints)
        for target in model.targets:
            candidates, rank = [best[target.output]], partial(rank_candidate, target)
            if selector and target.output in inaccurate:
                groups = selector.fit_alternatives(
                    model.space, training_sets, target, candidates[0], model.cutoff
                )
                candidates += [min(group, key=rank) for group in groups]
                candidates.sort(key=lambda item: (rank(item)[0], item.compute_log_score()))
            constraint = build_constraint(target, candidates[0])
            indices = self._select_values(constraint, cache)
            constraints.append(replace(constraint, active_indices=indices))
        return replace(model, constraints=tuple(constraints))

    def reconcile_constraints(
        self, model: ImplausibilityModel, samples: FloatArray, generator: np.random.Generator
    ) -> ImplausibilityModel:
        """Widen earlier constraints that rule out points which surely match by the latest wave.

        New runs lie inside the space, so they cannot reveal that its boundary is too tight. The
        points tested here are NROY `samples` (n, d), moved by differences of other samples.
        """
        latest, space = model.latest_constraints, model.space
        if len(latest) == len(model.constraints) or not all(item.is_valid for item in latest):
            return model
        positions = space.map_to_unit_cube(samples)
        start, first, second = generator.choice(positions, (3, self.reconciliation_count))
        positions = start + generator.random((len(start), 1)) * (first - second)
        positions = positions[np.all((positions > 0) & (positions < 1), axis=1)]
        cache = PredictionCache(space.encode_features(space.map_from_unit_cube(positions)))
        is_sure = np.ones(len(positions), dtype=bool)
        for item in latest:
            mean, variance = item.predict(cache)
            margins = np.copysign(self.sure_margin * np.sqrt(variance), mean - item.target.values)
            is_sure &= item.target.compute_maximum(mean + margins) <= model.cutoff
        if not is_sure.any():
            return model
        cache, constraints = PredictionCache(cache.features[is_sure]), []
        for item in model.constraints[: -len(latest)]:
            prediction = cache.predict(item.emulator)
            widening = self._widen_to_match(item.target, prediction, item.widening, model.cutoff)
            factor = self.safety_factor if widening > item.widening else 1.0
            constraints.append(replace(item, widening=factor * widening))
        return replace(model, constraints=(*constraints, *latest))

    def _list_training_sets(
        self, model: ImplausibilityModel, runs: Runs, local_count: int
    ) -> list[TrainingSet]:
        """Return the local runs, and the global ones if they are more."""
        if not model.constraints:
            return [TrainingSet(runs, runs.points)]
        runs = runs.successful
        misfits = model.compute_misfit(runs.points)
        order = np.argsort(misfits, kind="stable")
        local_count = int((misfits <= misfits[order[min(local_count, len(runs)) - 1]]).sum())
        global_count = max(min(len(runs), self.max_training_runs), local_count)
        return [
            TrainingSet(runs[order[:size]], runs.points[order[:local_count]])
            for size in sorted({local_count, global_count})
        ]

    def _select_values(
        self, constraint: ImplausibilityConstraint, cache: PredictionCache
    ) -> IntArray:
        if (count := len(constraint.active_indices)) <= self.max_active_values:
            return constraint.active_indices
        pointwise = constraint.target.compute_pointwise(*constraint.predict(cache))
        # Points of low implausibility are nearest to the new boundary, so they weigh more.
        ranks = pointwise.max(axis=1).argsort().argsort()
        scores = np.bincount(pointwise.argmax(axis=1), 1 / (1 + ranks), count)
        grid = np.linspace(0, count - 1, self.evenly_spaced_values).astype(int)
        order = np.argsort(-scores, kind="stable")
        return np.union1d(grid, order[: self.max_active_values - len(grid)])

    def _find_widening(
        self, target: ObservationTarget, candidate: Candidate, cutoff: float
    ) -> tuple[float, bool]:
        """Return a widening that rules out no matching run, and whether it is acceptable."""
        validation = candidate.compute_output_validation()
        matching = validation[target.compute_maximum(validation.values) <= cutoff]
        initial = self.safety_factor * candidate.validation.widening_factor
        prediction = Prediction(matching.mean, matching.variance)
        widening = self._widen_to_match(target, prediction, initial, cutoff)
        return widening, bool(widening <= self.max_extra_widening * initial)

    def _widen_to_match(
        self, target: ObservationTarget, prediction: Prediction, widening: float, cutoff: float
    ) -> float:
        """Increase `widening` until none of the predicted points is ruled out."""
        while widening < _MAX_WIDENING and np.any(
            target.compute_maximum(prediction.mean, prediction.variance * widening**2) > cutoff
        ):
            widening *= self.widening_increment
        return widening
