import numpy as np
import pytest

from fabneso_plus.errors import InputError
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.pce.basis import evaluate_basis
from fabneso_plus.uq.pce.grids import build_sparse_grid, build_tensor_grid
from fabneso_plus.uq.pce.polynomials import MAX_ORDER, get_family

DISTRIBUTIONS = [
    "1000:1001",
    "loguniform:1e-3:1",
    "normal:1e19:1e17",
    "truncnormal:1:2:0:3",
    "truncnormal:300:0.5:0:1e6",
    "truncnormal:0:1:8:9",
    "lognormal:1:0.5",
    "gamma:2.5:1e-9",
    "beta:2:5:10:11",
    "beta:0.5:0.5:0:1",
    "triangular:1:2:5",
    "triangular:0:0:1",
    "integer:0:6",
    "integer:1:12",
    "integer:100:1000",
]


@pytest.mark.parametrize("text", DISTRIBUTIONS)
def test_polynomials_are_orthonormal(text):
    distribution = ParameterSpace.parse(x=text).distributions[0]
    if distribution.is_integer:
        values = np.arange(distribution.bounds[0], distribution.bounds[1] + 1)
        weights = np.full(len(values), 1 / len(values))
    else:
        logits = np.linspace(-27, 27, 20_001)
        unit = 1 / (1 + np.exp(-logits))
        values, weights = (
            distribution.compute_quantiles(unit),
            unit * (1 - unit) * (logits[1] - logits[0]),
        )
    table = get_family(distribution).evaluate_polynomials(values, 3)
    np.testing.assert_allclose((table * weights) @ table.T, np.eye(4), atol=2e-5)


@pytest.mark.parametrize("build", [build_tensor_grid, build_sparse_grid])
@pytest.mark.parametrize("text", DISTRIBUTIONS)
def test_grid_recovers_all_terms(build, text):
    space = ParameterSpace.parse(a=text, b="0:1", c="integer:0:1")
    grid = build(space, 4)
    assert space.contains(grid.points).all()
    assert np.array_equal(space.round_integers(grid.points), grid.points)
    assert len(np.unique(grid.points, axis=0)) == len(grid)
    matrix = evaluate_basis(space, grid.terms, grid.points)
    np.testing.assert_allclose(grid.compute_coefficients(matrix), np.eye(len(grid)), atol=1e-8)
    np.testing.assert_allclose(grid.weights @ matrix, np.eye(len(grid))[0], atol=1e-8)


@pytest.mark.parametrize("build", [build_tensor_grid, build_sparse_grid])
@pytest.mark.parametrize("text", DISTRIBUTIONS)
def test_max_order_is_stable(build, text):
    space = ParameterSpace.parse(x=text)
    grid = build(space, MAX_ORDER)
    coefficients = grid.compute_coefficients(evaluate_basis(space, np.array([[2]]), grid.points))
    np.testing.assert_allclose(coefficients[:, 0], np.eye(len(grid))[2], atol=1e-6)


def test_tensor_grid_matches_chaospy():
    import chaospy

    joint = chaospy.J(chaospy.Uniform(0, 2), chaospy.Normal(5, 2), chaospy.Gamma(3, 2))
    nodes, weights = chaospy.generate_quadrature(3, joint, rule="gaussian")
    grid = build_tensor_grid(ParameterSpace.parse(a="0:2", b="normal:5:2", c="gamma:3:2"), 3)
    np.testing.assert_allclose(grid.points, nodes.T)
    np.testing.assert_allclose(grid.weights, weights)


def test_sparse_grids_are_nested():
    space = ParameterSpace.parse(a="0:2", b="gamma:2:1", c="normal:0:1")
    coarse, fine = ({*map(tuple, build_sparse_grid(space, order).points)} for order in (2, 3))
    assert coarse < fine


def test_sparse_grid_supports_100_parameters():
    grid = build_sparse_grid(ParameterSpace.parse(**{f"x{i}": "0:1" for i in range(100)}), 2)
    assert grid.weights @ grid.points.sum(axis=1) ** 2 == pytest.approx(2500 + 100 / 12)


@pytest.mark.parametrize("build", [build_tensor_grid, build_sparse_grid])
def test_oversized_grid_is_rejected(build):
    with pytest.raises(InputError, match="10,000,000"):
        build(ParameterSpace.parse(**{f"x{i}": "0:1" for i in range(100)}), 6)
