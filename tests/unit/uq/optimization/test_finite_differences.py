import numpy as np

from fabneso_plus.uq.optimization.finite_differences import build_stencil, estimate_derivatives


def test_extrapolation_beats_shortest_central_difference():
    steps, slope = np.array([0.4, 0.2, 0.1]), np.array([1.0, -2.0])
    gradient, hessian, _ = estimate_derivatives(np.exp(build_stencil(2, steps) @ slope), 2, steps)
    np.testing.assert_allclose(gradient, slope, atol=1e-5)
    np.testing.assert_allclose(hessian, np.outer(slope, slope), atol=1e-5)
    assert abs((2 * np.cosh(0.2) - 2) / 0.01 - 4) > 1e-2
