"""Shapley effects of an emulator's mean (Owen 2014; Song, Nelson and Staum 2016).

The cost of a set of inputs is the variance that remains when all the others are fixed. An input's
effect is its mean increment of that cost over the orders of the inputs. Effects sum to 1, whether
or not the inputs are independent.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from fabneso_plus.uq.core.arrays import BoolArray, FloatArray, IntArray
from fabneso_plus.uq.core.emulator import iterate_blocks
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.emulators.moments import CentredPredictor
from fabneso_plus.uq.emulators.surrogate import Surrogate
from fabneso_plus.uq.gp.fitting import find_varying_columns
from fabneso_plus.uq.sampling.designs import sample_sobol


@dataclass(frozen=True)
class ShapleyEffects:
    """Of the flattened output. An effect is NaN where the output is constant.

    Attributes:
        names: The inputs. All values of a random field are one input.
        effects: Shape (inputs, values).
        sampling_error: The largest standard error of an effect pooled over the values.
    """

    names: tuple[str, ...]
    effects: FloatArray
    sampling_error: float


def list_input_groups(space: ParameterSpace) -> dict[str, BoolArray]:
    """Return the columns of each input as a mask, shape (parameters,)."""
    labels = np.array(space.names, dtype=object)
    for field in space.fields:
        labels[field.columns] = field.name
    return {label: labels == label for label in dict.fromkeys(labels)}


@dataclass(frozen=True)
class ShapleyEstimator:
    """Increases the sample size until the effects are accurate or the cost is too high.

    Attributes:
        sample_sizes: Per replicate, tried in turn.
        replicate_count: The independent scramblings and orders, which give the standard error.
        tolerance: For the standard error of an effect.
        max_exact_inputs: Up to this many inputs, every order is used.
        order_pair_count: Otherwise, so many random orders and their reverses in each replicate.
        max_predictions: The limit for a further size, as is `max_elements` in array elements.
    """

    sample_sizes: tuple[int, ...] = (1 << 8, 1 << 10, 1 << 12, 1 << 14)
    replicate_count: int = 6
    tolerance: float = 1.5e-3
    max_exact_inputs: int = 6
    order_pair_count: int = 6
    max_predictions: int = 1 << 21
    max_elements: int = 1 << 27

    def estimate_effects(
        self, surrogate: Surrogate, name: str, generator: np.random.Generator
    ) -> ShapleyEffects:
        fitted, groups = surrogate.outputs[name], list_input_groups(surrogate.space)
        predictor, masks = CentredPredictor(fitted), np.array(list(groups.values()))
        is_varying, count = find_varying_columns(fitted.example_values), self.replicate_count
        budget = min(self.max_predictions, self.max_elements // max(predictor.width, 1))
        subset_count = min(2 ** len(masks), 2 * self.order_pair_count * len(masks))
        first_size, *sizes = self.sample_sizes
        for size in [first_size, *(n for n in sizes if n * count * subset_count <= budget)]:
            replicates = np.array(
                [
                    self._estimate_variances(surrogate.space, predictor, masks, size, generator)
                    for _ in range(count)
                ]
            )
            variances = replicates.mean(axis=0) * is_varying
            total = variances.sum(axis=0)
            pooled = replicates @ (fitted.scale_groups.compute_weights(total) * is_varying)
            fractions = pooled / (pooled.sum(axis=1, keepdims=True) + 1e-300)
            error = float(fractions.std(axis=0, ddof=1).max() / math.sqrt(count))
            if error <= self.tolerance:
                break
        effects = (variances / np.where(total > 0, total, np.nan)).clip(0)
        return ShapleyEffects(tuple(groups), effects / effects.sum(axis=0), error)

    def _list_orders(self, count: int, generator: np.random.Generator) -> IntArray:
        if count <= self.max_exact_inputs:
            return np.array(list(itertools.permutations(range(count))))
        orders = np.argsort(generator.random((self.order_pair_count, count)))
        return np.vstack([orders, orders[:, ::-1]])

    def _estimate_variances(
        self,
        space: ParameterSpace,
        predictor: CentredPredictor,
        masks: BoolArray,
        size: int,
        generator: np.random.Generator,
    ) -> FloatArray:
        """Return each input's part of the variance, shape (inputs, values)."""
        unit = sample_sobol(size, 2 * space.dimension, generator).reshape(size, -1, 2)
        points, orders = (
            space.map_from_unit_cube(unit[..., 0]),
            self._list_orders(len(masks), generator),
        )
        # Each set of redrawn inputs enters the inputs' mean increments with these coefficients.
        coefficients: dict[frozenset[int], FloatArray] = {}
        for order in orders.tolist():
            for length in range(1, len(order) + 1):
                row = coefficients.setdefault(frozenset(order[:length]), np.zeros(len(masks)))
                row[order[length - 1]] += 1
                row[order[length : length + 1]] -= 1
        sums = np.zeros((len(masks), len(predictor.centre)))
        for rows in iterate_blocks(size, predictor.width, 1 << 21):
            base = predictor.predict(space.encode_features(points[rows]))
            for subset, row in coefficients.items():
                is_fixed = ~masks[list(subset)].any(axis=0)
                redrawn = space.sample_conditional(points[rows], is_fixed, unit[rows, :, 1])
                difference = predictor.predict(space.encode_features(redrawn)) - base
                sums += np.outer(row, predictor.sum_products(difference, difference))
        return sums / (2 * size * len(orders))
