"""The ANAET equations, for the state (a, v, b):

a' = v
v' = -gamma_r a - (mu1 + mu2 b) a^3 - mu6 a^6 v
b' = nu1 - nu2 b^2 - (delta0 + delta1 b) a^2
"""

import numpy as np

STEPS = 200


def advance(state, gamma_r=1, mu1=0, mu2=-2, mu6=1e-3, nu1=5e-3, nu2=1e-4, delta0=1e-4, delta1=0):
    """Advance by one unit of time. The damping is stiff, so it is taken exactly in each step."""
    a, v, b = np.array(state.T, order="C")
    h = 1 / STEPS
    for _ in range(STEPS):
        a = a + h / 2 * v
        square = a * a
        change = h * (nu1 - nu2 * b * b - (delta0 + delta1 * b) * square)
        force = -a * (gamma_r + (mu1 + mu2 * (b + change / 2)) * square)
        damping = np.maximum(h * mu6 * square * square * square, 1e-300)
        v = v - np.expm1(-damping) / damping * (h * force - damping * v)
        a, b = a + h / 2 * v, b + change
    return np.column_stack([a, v, b])
