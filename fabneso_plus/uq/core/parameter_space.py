"""The joint prior of the uncertain parameters."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fabneso_plus.errors import InputError
from fabneso_plus.io.expressions import find_names
from fabneso_plus.uq.core.arrays import BoolArray, FloatArray, IntArray
from fabneso_plus.uq.core.constraints import Constraint, SampleRegion
from fabneso_plus.uq.core.dependence import ScoreMixture, compute_normal_scores
from fabneso_plus.uq.core.distributions import Distribution, parse_value

# The tail probability at which an unbounded parameter's features reach 0 and 1. Stored emulators
# were fitted with it, so it is part of their format.
_FEATURE_TAIL_PROBABILITY = 0.001
# Rejection sampling is too slow for constraints that leave less of the prior than this.
MIN_FEASIBLE_FRACTION = 1e-3
_FEASIBILITY_SAMPLE_COUNT = 1 << 16
_MAX_CONDITIONAL_ATTEMPTS = 200


@dataclass(frozen=True)
class RandomField:
    """Consecutive columns ``name[0]``, ``name[1]``, ... that a solver receives as one array.

    Attributes:
        start: The first column.
        coordinates: Of each value, as (values, spatial dimensions).
    """

    name: str
    start: int
    coordinates: tuple[tuple[float, ...], ...]

    @property
    def columns(self) -> slice:
        return slice(self.start, self.start + len(self.coordinates))


@dataclass(frozen=True)
class ParameterSpace:
    """A joint prior. Points are parameter values, in arrays of shape (..., parameters).

    The column of a `choice:` holds the index of the choice; `build_solver_inputs` and
    `decode_columns` give its value.

    Attributes:
        distributions: The marginals if the space is independent or has only a Gaussian copula.
            Otherwise they define only each parameter's bounds, scale and normal score.
        dependences: The joint distributions of disjoint groups of columns.
        constraints: The prior is conditioned on these, and on `region`.
    """

    names: tuple[str, ...]
    distributions: tuple[Distribution, ...]
    dependences: tuple[ScoreMixture, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    region: SampleRegion | None = None
    fields: tuple[RandomField, ...] = ()

    @classmethod
    def parse(cls, **texts: str) -> ParameterSpace:
        """Build a space from text, as in ``ParameterSpace.parse(a="0:2", b="normal:0:1")``."""
        distributions = []
        for name, text in texts.items():
            value = parse_value(name, text)
            if not isinstance(value, Distribution):
                raise InputError(f"Parameter {name}={text} is fixed. Give it a range, as LO:HI.")
            distributions.append(value)
        return cls(tuple(texts), tuple(distributions))

    def add_correlation(self, correlation: FloatArray) -> ParameterSpace:
        """Return this space with a Gaussian copula, from a matrix (parameters, parameters)."""
        matrix = np.asarray(correlation, dtype=float)
        if not len(columns := np.flatnonzero(np.count_nonzero(matrix, axis=0) > 1)):
            return self
        copula = ScoreMixture.from_correlation(columns, matrix[np.ix_(columns, columns)])
        return replace(self, dependences=(*self.dependences, copula))

    def add_constraints(self, *texts: str) -> ParameterSpace:
        """Return this space conditioned on inequalities in its parameters, such as ``a+b<1``."""
        return replace(self, constraints=(*self.constraints, *map(Constraint, texts)))

    def add_parameters(self, distributions: Mapping[str, Distribution]) -> ParameterSpace:
        """Return this space with further, independent parameters as its last columns."""
        marginals = (*self.distributions, *distributions.values())
        return replace(self, names=(*self.names, *distributions), distributions=marginals)

    @property
    def dimension(self) -> int:
        return len(self.names)

    @property
    def is_independent(self) -> bool:
        """Whether the joint density is the product of the marginal `distributions`."""
        return not self.dependences and not self.is_constrained

    @property
    def is_constrained(self) -> bool:
        return bool(self.constraints or self.region)

    @cached_property
    def independent_space(self) -> ParameterSpace:
        """The product of `distributions`, whose maps to and from the unit cube are by column."""
        if self.is_independent:
            return self
        return ParameterSpace(self.names, self.distributions, fields=self.fields)

    @cached_property
    def unconstrained_space(self) -> ParameterSpace:
        """The prior before `constraints` and `region`. Its map from the unit cube is continuous."""
        return replace(self, constraints=(), region=None) if self.is_constrained else self

    @cached_property
    def feasible_fraction(self) -> float:
        """The probability of `is_feasible` under `unconstrained_space`, by Monte Carlo."""
        if not self.is_constrained:
            return 1.0
        count = min(_FEASIBILITY_SAMPLE_COUNT, (1 << 23) // self.dimension)
        samples = self.unconstrained_space.draw_samples(count, np.random.default_rng(0))
        return float(self.is_feasible(samples).mean())

    @property
    def bounds(self) -> FloatArray:
        """Lower and upper bounds of the support, shape (2, parameters); they may be infinite."""
        return np.array([marginal.bounds for marginal in self.distributions]).reshape(-1, 2).T

    @property
    def is_integer(self) -> BoolArray:
        """Whether each column holds integers, as that of a `choice:` does."""
        return np.array([marginal.is_integer for marginal in self.distributions], dtype=bool)

    @cached_property
    def choices(self) -> dict[int, tuple[str | float, ...]]:
        """The values of each `choice:` parameter, by column."""
        return {i: item.choices for i, item in enumerate(self.distributions) if item.choices}

    @cached_property
    def is_logarithmic(self) -> BoolArray:
        """Whether each parameter's prior is defined on its logarithm, shape (parameters,)."""
        return np.array([marginal.is_logarithmic for marginal in self.distributions], dtype=bool)

    @cached_property
    def feature_bounds(self) -> FloatArray:
        """The values, or their logarithms, that are encoded as 0 and 1: (2, parameters)."""
        levels = [_FEATURE_TAIL_PROBABILITY, 1 - _FEATURE_TAIL_PROBABILITY]
        tails = self.independent_space.map_from_unit_cube(np.outer(levels, np.ones(self.dimension)))
        return self._take_logarithms(np.where(np.isfinite(self.bounds).all(0), self.bounds, tails))

    @cached_property
    def feature_columns(self) -> IntArray:
        """The parameter of each feature, shape (features,). It begins 0, 1, ..., dimension - 1."""
        extra = [i for i, table in self._feature_tables.items() for _ in table.T[1:]]
        return np.array([*range(self.dimension), *extra], dtype=int)

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The name of each feature's parameter."""
        return tuple(self.names[column] for column in self.feature_columns)

    def map_from_unit_cube(self, unit: FloatArray) -> FloatArray:
        """Map the unit cube to points of the same shape, so uniform input follows the prior.

        A row that maps to an infeasible point is replaced by a pseudorandom function of itself
        until it is feasible. So a search or a Markov chain in the cube should instead use
        `unconstrained_space` and `is_feasible`.
        """
        return self._compute_quantiles(self.map_to_marginal_probabilities(unit))

    def map_to_marginal_probabilities(self, unit: FloatArray) -> FloatArray:
        """Return the levels in `distributions` of the points that `map_from_unit_cube` gives."""
        if self.is_independent:
            return unit
        rows = np.array(unit, dtype=float).reshape(-1, self.dimension)
        if not self.is_constrained:
            return self._apply_dependences(rows).reshape(np.shape(unit))
        if self.feasible_fraction < MIN_FEASIBLE_FRACTION:
            raise InputError(
                f"The constraints {[item.text for item in self.constraints]} hold in a fraction "
                f"{self.feasible_fraction:.2g} of the prior, below {MIN_FEASIBLE_FRACTION:g}. "
                "Check them, narrow the ranges, or derive a parameter with expression:."
            )
        levels, pending, columns = np.empty_like(rows), np.arange(len(rows)), self._coupled_columns
        while len(pending):
            levels[pending] = self._apply_dependences(rows[pending])
            pending = pending[~self.is_feasible(self._compute_quantiles(levels[pending]))]
            rows[np.ix_(pending, columns)] = _hash_rows(rows[pending])[:, columns]
        return levels.reshape(np.shape(unit))

    def map_to_unit_cube(self, points: FloatArray) -> FloatArray:
        """Invert the `map_from_unit_cube` of `unconstrained_space`."""
        unit = self._apply_by_column(Distribution.compute_cdf, points)
        for mixture in self.dependences:
            block = unit[..., mixture.columns]
            scores = compute_normal_scores(block.reshape(-1, block.shape[-1]))
            unit[..., mixture.columns] = mixture.map_to_unit_cube(scores).reshape(block.shape)
        return unit

    def sample_conditional(
        self, points: FloatArray, is_fixed: BoolArray, unit: FloatArray
    ) -> FloatArray:
        """Redraw some parameters from the prior, conditional on the others.

        Args:
            points: Feasible points, shape (n, parameters), which is also the result's shape.
            is_fixed: The columns that keep their values, shape (parameters,).
            unit: Uniform or quasi-random numbers, shape (n, parameters). Only the other columns
                determine the result, unless that is infeasible. A row for which no feasible
                point is found is returned unchanged.
        """
        is_fixed, unit = np.asarray(is_fixed, dtype=bool), np.array(unit, dtype=float)
        result, pending = np.array(points, dtype=float), np.arange(len(points))
        for _ in range(round(_MAX_CONDITIONAL_ATTEMPTS / max(self.feasible_fraction, 0.05))):
            levels = self._apply_dependences(unit[pending], points[pending], is_fixed)
            draws = np.where(is_fixed, points[pending], self._compute_quantiles(levels))
            is_feasible = self.is_feasible(draws)
            result[pending[is_feasible]] = draws[is_feasible]
            if not len(pending := pending[~is_feasible]):
                break
            unit[pending] = _hash_rows(unit[pending])
        return result

    def compute_log_density(self, points: FloatArray) -> FloatArray:
        """Return the prior's log density, shape (...,); -inf outside the support."""
        result = self._apply_by_column(Distribution.compute_log_density, points).sum(axis=-1)
        return result if self.is_independent else result + self.compute_log_dependence(points)

    def compute_log_dependence(self, points: FloatArray) -> FloatArray:
        """Return the log ratio of the prior's density to `independent_space`'s, shape (...,)."""
        rows = np.reshape(points, (-1, self.dimension))
        result = np.where(self.is_feasible(rows), -math.log(self.feasible_fraction), -np.inf)
        for mixture in self.dependences:
            result += mixture.compute_log_copula_density(self.compute_scores(rows, mixture.columns))
        return result.reshape(np.shape(points)[:-1])

    def compute_scores(self, points: FloatArray, columns: IntArray) -> FloatArray:
        """Return the normal scores (n, columns) of points (n, parameters)."""
        probabilities = [self.distributions[i].compute_cdf(points[:, i]) for i in columns]
        return compute_normal_scores(np.column_stack(probabilities))

    def encode_features(self, points: FloatArray) -> FloatArray:
        """Scale points to about the unit cube for an emulator: linearly, or in their logarithms.

        Unlike `map_to_unit_cube`, this keeps a linear response linear in the prior's tails. A
        choice of three or more words is one-hot encoded, so the result has shape (..., features):
        see `feature_columns`.
        """
        lower, upper = self.feature_bounds
        features = (self._take_logarithms(points) - lower) / (upper - lower)
        extra = []
        for column, table in self._feature_tables.items():
            encoded = table[self._get_choice_indices(points, column)]
            features[..., column] = encoded[..., 0]
            extra.append(encoded[..., 1:])
        return np.concatenate([features, *extra], axis=-1) if extra else features

    def decode_columns(self, points: FloatArray) -> dict[str, Any]:
        """Return each parameter's values by name, shape (...,), with the value of each choice."""
        columns = dict(zip(self.names, np.moveaxis(points, -1, 0), strict=True))
        for column, choices in self.choices.items():
            values = np.array(choices, dtype=object if self._is_categorical(column) else None)
            columns[self.names[column]] = values[self._get_choice_indices(points, column)]
        return columns

    def decode_rows(self, points: FloatArray) -> list[list[Any]]:
        """Return (points, parameters) as the rows of a table, with the value of each choice."""
        rows = points.tolist()
        for column, choices in self.choices.items():
            for row, index in zip(rows, self._get_choice_indices(points, column), strict=True):
                row[column] = choices[index]
        return rows

    def build_variables(self, points: FloatArray) -> dict[str, FloatArray]:
        """Return the variables of an expression: `decode_columns` without the choices of words."""
        columns = self.decode_columns(self.round_integers(points)).items()
        return {
            name: np.asarray(values, dtype=float)
            for column, (name, values) in enumerate(columns)
            if not self._is_categorical(column)
        }

    def build_solver_inputs(self, points: FloatArray) -> list[dict[str, Any]]:
        """Return the named values that a solver receives for each of (points, parameters).

        A value is a float, an int, a choice, or the list of a random field's values.
        """
        integer_columns, inputs = np.flatnonzero(self.is_integer).tolist(), []
        for row in self.round_integers(points).tolist():
            for column in integer_columns:
                value = int(row[column])
                row[column] = self.choices[column][value] if column in self.choices else value
            values = dict(zip(self.names, row, strict=True))
            for field in self.fields:
                values[field.name] = [values.pop(name) for name in self.names[field.columns]]
            inputs.append(values)
        return inputs

    def encode_solver_inputs(self, values: Mapping[str, Any]) -> list[float]:
        """Invert `build_solver_inputs` for one run. A missing or invalid value gives NaN."""
        row = [values.get(name) for name in self.names]
        for field in self.fields:
            if np.shape(values.get(field.name, 0)) == (len(field.coordinates),):
                row[field.columns] = values[field.name]
        for column, choices in self.choices.items():
            row[column] = choices.index(row[column]) if row[column] in choices else None
        return [float(value) if isinstance(value, int | float) else math.nan for value in row]

    def contains(self, points: FloatArray) -> BoolArray:
        """Return whether each point lies in the support, shape (...,)."""
        lower, upper = self.bounds
        return np.all((points >= lower) & (points <= upper), axis=-1) & self.is_feasible(points)

    def is_feasible(self, points: FloatArray) -> BoolArray:
        """Return whether each point satisfies `constraints` and lies in `region`, shape (...,)."""
        result = np.ones(np.shape(points)[:-1], dtype=bool)
        variables = self.build_variables(points) if self.constraints else {}
        for constraint in self.constraints:
            result &= constraint.is_satisfied(variables)
        if self.region:
            mixture = self.region.mixture
            rows = self.round_integers(np.reshape(points, (-1, self.dimension)))
            densities = mixture.compute_log_copula_density(
                self.compute_scores(rows, mixture.columns)
            )
            result &= densities.reshape(result.shape) >= self.region.min_log_density
        return result

    def draw_samples(self, point_count: int, generator: np.random.Generator) -> FloatArray:
        """Return independent samples of the prior, shape (point_count, parameters)."""
        return self.map_from_unit_cube(generator.random((point_count, self.dimension)))

    def round_integers(self, points: FloatArray) -> FloatArray:
        """Return the points with integer parameters rounded, as a solver receives them."""
        return np.where(self.is_integer, np.floor(points + 0.5), points) + 0.0

    def _is_categorical(self, column: int) -> bool:
        return self.distributions[column].is_categorical

    def _get_choice_indices(self, points: FloatArray, column: int) -> IntArray:
        indices = np.floor(np.nan_to_num(points[..., column]) + 0.5)
        return np.clip(indices, 0, len(self.choices[column]) - 1).astype(int)

    @cached_property
    def _feature_tables(self) -> dict[int, FloatArray]:
        """The features of each choice, shape (choices, features), by column."""
        tables = {}
        for column, choices in self.choices.items():
            if self._is_categorical(column):
                tables[column] = np.eye(len(choices))[:, int(len(choices) == 2) :]
                continue
            values = np.array(choices, dtype=float)
            scales = [values, np.log(values)] if values[0] > 0 else [values]
            # Of the linear and the logarithmic scale, take the more evenly spaced.
            scaled = [(scale - scale[0]) / np.ptp(scale) for scale in scales]
            tables[column] = min(scaled, key=lambda scale: np.diff(scale).max())[:, None]
        return tables

    @cached_property
    def _coupled_columns(self) -> IntArray:
        """The columns of the unit cube on which feasibility may depend."""
        texts = [item.text for item in self.constraints]
        texts += [text for item in self.constraints for _, text in item.definitions]
        names = find_names(" ".join(texts))
        is_coupled = np.array([name in names or bool(self.region) for name in self.names])
        for mixture in self.dependences:
            is_coupled[mixture.columns] = is_coupled[mixture.columns].any()
        return np.flatnonzero(is_coupled)

    def _apply_dependences(
        self, unit: FloatArray, points: FloatArray | None = None, is_fixed: BoolArray | None = None
    ) -> FloatArray:
        """Map (n, parameters) to marginal levels, given the `is_fixed` columns of `points`."""
        from scipy.special import ndtr

        probabilities = unit.copy()
        for mixture in self.dependences:
            columns = mixture.columns
            if points is None or is_fixed is None:
                scores = mixture.map_from_unit_cube(unit[:, columns])
            else:
                known = self.compute_scores(points, columns)
                scores = mixture.sample_conditional(known, is_fixed[columns], unit[:, columns])
            probabilities[:, columns] = ndtr(scores)
        return probabilities

    def _compute_quantiles(self, probabilities: FloatArray) -> FloatArray:
        return self._apply_by_column(Distribution.compute_quantiles, probabilities)

    def _take_logarithms(self, points: FloatArray) -> FloatArray:
        if not self.is_logarithmic.any():
            return points
        return np.log(points, where=self.is_logarithmic, out=points.astype(float))

    def _apply_by_column(
        self, method: Callable[[Distribution, FloatArray], FloatArray], array: FloatArray
    ) -> FloatArray:
        array = np.asarray(array, dtype=float)
        result = np.empty_like(array)
        for column, distribution in enumerate(self.distributions):
            result[..., column] = method(distribution, array[..., column])
        return result


def _hash_rows(rows: FloatArray) -> FloatArray:
    """Return uniform numbers, in the shape of (n, columns), that each row determines alone."""

    def mix_bits(bits: Any) -> Any:
        # The finaliser of SplitMix64.
        bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
        return bits ^ (bits >> 31)

    offsets = np.arange(1, rows.shape[1] + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    keys = mix_bits(np.ascontiguousarray(rows).view(np.uint64) + offsets).sum(axis=1)
    return (mix_bits(keys[:, None] + offsets) >> 11) / 2.0**53
