"""The orthonormal polynomials of one parameter, and its quadrature nodes.

Everything is computed on a standardised variable, so a narrow range far from zero loses no
digits. A log-uniform or log-normal parameter is expanded in its logarithm: polynomials in a
log-normal variable itself do not converge (Ernst et al. 2012).
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.distributions import Distribution

MAX_ORDER = 40
_RECURRENCE_LENGTH = 101
# Nodes are rounded so that every machine asks for the same runs.
_NODE_DECIMALS = 13


@dataclass(frozen=True)
class PolynomialFamily:
    """The polynomials orthonormal under one distribution. Methods take the parameter's values."""

    distribution: Distribution

    @property
    def max_degree(self) -> int:
        """An integer parameter with n values has only n polynomials."""
        return len(self._recurrence[0]) - 1

    def evaluate_polynomials(self, values: FloatArray, degree: int) -> FloatArray:
        """Return the polynomials of degree 0 to `degree` at the values: (degree + 1, values)."""
        centre, scale = self._standardisation
        standard = (
            (np.log(values) if self.distribution.is_logarithmic else values) - centre
        ) / scale
        return self._evaluate_standard(standard, degree)

    def compute_gauss_nodes(self, node_count: int) -> FloatArray:
        """Return the nodes of the Gauss rule; for an integer parameter, the nearest integers."""
        nodes = self._unstandardise(
            self._compute_standard_nodes(min(node_count, self.max_degree + 1))
        )
        if not self.distribution.is_integer:
            return nodes
        # Gauss nodes of a lattice lie more than one step apart, so rounding keeps them distinct.
        return np.floor(nodes + 0.5)

    def compute_leja_nodes(self, node_count: int) -> FloatArray:
        """Return the start of a weighted Leja sequence (Narayan and Jakeman 2014).

        It is drawn from the nodes of a fine Gauss rule, which keeps it off the bounds, where
        solvers tend to fail. Under a symmetric distribution it grows by mirrored pairs.
        """
        standard = self._compute_standard_nodes(self.max_degree + 1)
        scores = -0.5 * np.log(
            np.sum(self._evaluate_standard(standard, self.max_degree) ** 2, axis=0)
        )
        is_symmetric = len(standard) % 2 == 1 and np.allclose(standard, -standard[::-1])
        selected: list[int] = []
        while len(selected) < min(node_count, len(standard)):
            if not selected:
                selected.append(int(np.abs(standard - self._recurrence[0][0]).round(9).argmin()))
            elif is_symmetric and len(selected) % 2 == 0:
                selected.append(len(standard) - 1 - selected[-1])
            else:
                selected.append(int(scores.round(9).argmax()))
            with np.errstate(divide="ignore"):
                scores += np.log(np.abs(standard - standard[selected[-1]]))
        return self.compute_gauss_nodes(len(standard))[selected]

    @cached_property
    def _standardisation(self) -> tuple[float, float]:
        first, second = self.distribution.arguments[:2]
        lower, upper = self.distribution.bounds
        match self.distribution.kind:
            case "normal" | "lognormal":
                return first, second
            case "gamma":
                return 0.0, second
            case "loguniform":
                lower, upper = math.log(lower), math.log(upper)
            case "truncnormal":
                lower, upper = _compute_effective_bounds(self.distribution)
        return (lower + upper) / 2, (upper - lower + self.distribution.is_integer) / 2

    def _unstandardise(self, standard: FloatArray) -> FloatArray:
        centre, scale = self._standardisation
        values = centre + scale * standard
        return np.exp(values) if self.distribution.is_logarithmic else values

    @cached_property
    def _recurrence(self) -> tuple[FloatArray, FloatArray]:
        """The diagonal of the Jacobi matrix, and its off-diagonal after a leading 0."""
        kind, arguments = self.distribution.kind, self.distribution.arguments
        if kind in ("uniform", "loguniform", "integer"):
            # Gram's polynomials, which become Legendre's as the number of values grows.
            value_count = arguments[1] - arguments[0] + 1 if kind == "integer" else math.inf
            degrees = np.arange(min(value_count, _RECURRENCE_LENGTH))
            squares = degrees**2 * (1 - (degrees / value_count) ** 2) / np.abs(4 * degrees**2 - 1)
            return np.zeros(len(degrees)), np.sqrt(squares)
        if kind in ("truncnormal", "triangular"):
            return _run_stieltjes(*self._discretise_density())
        return _compute_classical_recurrence(kind, *arguments[:2])

    def _discretise_density(self) -> tuple[FloatArray, FloatArray]:
        """Return standard nodes and weights that integrate each smooth piece of the density."""
        centre, scale = self._standardisation
        arguments = self.distribution.named_arguments
        nodes, weights = np.polynomial.legendre.leggauss(3 * _RECURRENCE_LENGTH)
        if "MODE" not in arguments:
            exponent = -0.5 * ((centre - arguments["MEAN"] + scale * nodes) / arguments["SD"]) ** 2
            return nodes, weights * np.exp(exponent - exponent.max())
        mode, height = (arguments["MODE"] - centre) / scale, (nodes + 1) / 2
        return (
            np.concatenate([end + (mode - end) * height for end in (-1, 1)]),
            np.concatenate([abs(mode - end) * height * weights for end in (-1, 1)]),
        )

    def _compute_standard_nodes(self, node_count: int) -> FloatArray:
        diagonal, off_diagonal = self._recurrence
        jacobi = np.diag(diagonal[:node_count]) + np.diag(off_diagonal[1:node_count], -1)
        return np.linalg.eigvalsh(jacobi).round(_NODE_DECIMALS) + 0.0

    def _evaluate_standard(self, standard: FloatArray, degree: int) -> FloatArray:
        diagonal, off_diagonal = self._recurrence
        table = np.ones((degree + 1, len(standard)))
        for k in range(degree):
            raised = (standard - diagonal[k]) * table[k] - off_diagonal[k] * table[k - 1]
            table[k + 1] = raised / off_diagonal[k + 1]
        return table


@lru_cache(maxsize=1024)
def get_family(distribution: Distribution) -> PolynomialFamily:
    return PolynomialFamily(distribution)


def _compute_classical_recurrence(
    kind: str, first: float, second: float
) -> tuple[FloatArray, FloatArray]:
    import chaospy

    if kind == "beta":
        standard = chaospy.Beta(first, second, -1, 1)
    else:
        standard = chaospy.Gamma(first) if kind == "gamma" else chaospy.Normal()
    with np.errstate(all="ignore"):
        diagonal, squares = standard.ttr(np.arange(_RECURRENCE_LENGTH)[None])
    return diagonal.ravel(), np.sqrt(np.append(0.0, squares.ravel()[1:]))


def _compute_effective_bounds(distribution: Distribution) -> tuple[float, float]:
    """Return the bounds, narrowed to where the density does not underflow."""
    mean, std, lower, upper = distribution.arguments
    radius = math.hypot(min(max(mean, lower), upper) - mean, 20 * std)
    return max(lower, mean - radius), min(upper, mean + radius)


def _run_stieltjes(nodes: FloatArray, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    diagonal, off_diagonal = np.zeros(_RECURRENCE_LENGTH), np.zeros(_RECURRENCE_LENGTH + 1)
    previous, current = np.zeros_like(nodes), np.sqrt(weights / weights.sum())
    for k in range(_RECURRENCE_LENGTH):
        diagonal[k] = nodes @ current**2
        raised = (nodes - diagonal[k]) * current - off_diagonal[k] * previous
        off_diagonal[k + 1] = np.linalg.norm(raised)
        previous, current = current, raised / off_diagonal[k + 1]
    return diagonal, off_diagonal[:-1]
