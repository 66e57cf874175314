"""The state-space model: ``x[t] = advance(x[t-1]) + noise`` and ``y[t] = operator @ x[t] + error``.

The noise and the independent errors are Gaussian. Members have shape (members, dimension).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fabneso_plus.errors import MethodError
from fabneso_plus.uq.core.arrays import BoolArray, FloatArray, IntArray
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.filtering.covariances import (
    BlockDiagonalCovariance,
    Covariance,
    DiagonalCovariance,
    Operator,
    ProjectedCovariance,
)
from fabneso_plus.uq.filtering.localization import Localization

_MAX_MAGNITUDE = 1e100  # so that sums of squares stay finite


@dataclass(frozen=True)
class Observation:
    """The values present at one step, and their operator, in units of each sensor's error."""

    is_present: BoolArray
    values: FloatArray
    operator: Operator
    log_constant: float

    def __len__(self) -> int:
        return len(self.values)

    def compute_misfits(self, members: FloatArray) -> FloatArray:
        """Return observed minus predicted values, shape (values, members)."""
        predicted = self.operator @ members.T
        return np.subtract(self.values[:, None], predicted, out=predicted)


@dataclass(frozen=True)
class StateSpaceModel:
    """A solver that advances states, with its noise and sensors.

    Attributes:
        dynamics: Called with (members, state values), (members, parameters) and the step to
            advance to. It returns new states, with non-finite rows for failed runs.
        error_std: The standard deviation of each sensor's error, shape (sensors,), above 0.
        is_stochastic: Whether the solver has noise of its own, so that copies cannot share a run.
        space: The estimated parameters, whose normal scores are the last values of each member.
    """

    dynamics: Callable[[FloatArray, FloatArray, int], FloatArray]
    initial_mean: FloatArray
    initial: Covariance
    noise: Covariance
    operator: Operator
    error_std: FloatArray
    localization: Localization
    is_stochastic: bool = False
    space: ParameterSpace = field(default_factory=lambda: ParameterSpace((), ()))
    _projections: dict[int, ProjectedCovariance] = field(default_factory=dict, init=False)

    @property
    def dimension(self) -> int:
        return len(self.initial_mean)

    @property
    def state_size(self) -> int:
        return self.dimension - self.space.dimension

    @cached_property
    def has_state_noise(self) -> bool:
        return bool(self.noise.variances.any())

    @property
    def is_noisy(self) -> bool:
        """Whether copies of a state separate without help from the filter."""
        return self.has_state_noise or self.is_stochastic

    @cached_property
    def noise_matrix(self) -> FloatArray:
        return self.noise.multiply_rows(np.eye(self.dimension))

    @cached_property
    def scaled_operator(self) -> Operator:
        """The operator in units of each sensor's error."""
        scaled = self.operator * (1 / self.error_std[:, None])
        return scaled if isinstance(scaled, np.ndarray) else scaled.tocsr()

    @cached_property
    def sensor_rows(self) -> list[tuple[IntArray, FloatArray]]:
        """The sorted columns and the coefficients of each row of `scaled_operator`."""
        from scipy import sparse

        operator = sparse.csr_array(self.scaled_operator).sorted_indices()
        columns, data = (
            np.split(v, operator.indptr[1:-1]) for v in (operator.indices, operator.data)
        )
        return list(zip(columns, data, strict=True))

    def project_covariance(self, covariance: Covariance) -> ProjectedCovariance:
        """Return the products of `covariance` with `scaled_operator`, which are computed once."""
        projection = ProjectedCovariance(covariance, self.scaled_operator)
        return self._projections.setdefault(id(covariance), projection)

    def find_observed_index(self, sensor: int) -> int | None:
        """Return the index of the state value that `sensor` observes directly, if there is one."""
        columns = (row := self.operator[sensor : sensor + 1]).nonzero()[1]
        return int(columns[0]) if len(columns) == 1 and row.sum() == 1 else None

    def augment_state(self, space: ParameterSpace) -> StateSpaceModel:
        """Return the model with constant parameters appended to its state.

        As normal scores their prior is Gaussian, and no update takes them out of their bounds.
        """
        if not space.dimension:
            return self
        from scipy import sparse

        zeros, columns = np.zeros(space.dimension), np.zeros((len(self.error_std), space.dimension))
        if sparse.issparse(self.operator):
            operator = sparse.hstack([self.operator, sparse.csr_array(columns)], format="csr")
        else:
            operator = np.hstack([self.operator, columns])
        return replace(
            self,
            initial_mean=np.concatenate([self.initial_mean, zeros]),
            initial=BlockDiagonalCovariance((self.initial, DiagonalCovariance(zeros + 1))),
            noise=BlockDiagonalCovariance((self.noise, DiagonalCovariance(zeros))),
            operator=operator,
            space=space,
        )

    def draw_initial_members(self, generator: np.random.Generator, count: int) -> FloatArray:
        return self.initial_mean + self.initial.draw_samples(generator, count)

    def map_scores(self, scores: FloatArray) -> FloatArray:
        """Map normal scores, shape (members, parameters), to the parameters' values."""
        if not self.space.dimension:
            return scores
        from scipy.special import ndtr

        return self.space.map_from_unit_cube(ndtr(scores))

    def advance_members(self, members: FloatArray, step: int) -> tuple[FloatArray, BoolArray]:
        """Run each member, without noise. Return the results, and which runs succeeded.

        A failed member takes a successful one's values, so that no NaN propagates through a sum.
        """
        scores = members[:, self.state_size :]
        states = self.dynamics(members[:, : self.state_size], self.map_scores(scores), step)
        advanced = np.hstack([states, scores]) if scores.size else states
        if not (ok := flag_valid_states(advanced)).any():
            raise MethodError(f"All {len(members)} run(s) of step {step} failed.")
        if not ok.all():
            advanced[~ok] = advanced[np.argmax(ok)]
        return advanced, ok

    def build_observation(self, values: FloatArray) -> Observation:
        """Scale one step's values, shape (sensors,), and drop the missing ones, which are NaN."""
        is_present = ~np.isnan(values)
        std = self.error_std[is_present]
        operator = self.scaled_operator if is_present.all() else self.scaled_operator[is_present]
        log_constant = -float(np.log(std).sum()) - len(std) * math.log(2 * math.pi) / 2
        return Observation(is_present, values[is_present] / std, operator, log_constant)


def flag_valid_states(states: FloatArray) -> BoolArray:
    """Return which states of (..., values) are neither NaN nor close to overflow, shape (...)."""
    is_valid = np.abs(states) < _MAX_MAGNITUDE
    return np.full(states.shape[:-1], True) if is_valid.all() else np.asarray(is_valid.all(axis=-1))
