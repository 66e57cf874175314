"""The Lorenz (1963) equations."""

import numpy as np

TIME_STEP, STEPS = 0.01, 25


def advance(state, sigma=10, rho=28, beta=8 / 3):
    """Advance states of shape (particles, 3) by 0.25 units of time, by Runge-Kutta."""

    def slope(values):
        x, y, z = values
        return TIME_STEP * np.array([sigma * (y - x), x * (rho - z) - y, x * y - beta * z])

    values = np.array(state.T, order="C")
    for _ in range(STEPS):
        first = slope(values)
        second = slope(values + first / 2)
        third = slope(values + second / 2)
        values += (first + 2 * (second + third) + slope(values + third)) / 6
    return values.T
