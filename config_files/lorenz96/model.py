"""The Lorenz (1996) equations, on a ring of any size."""

import numpy as np

TIME_STEP = 0.05


def advance(state, forcing=8):
    """Advance states of shape (particles, values) by one Runge-Kutta step."""

    def slope(values):
        ring = np.concatenate([values[-2:], values, values[:1]])
        return TIME_STEP * ((ring[3:] - ring[:-3]) * ring[1:-2] - values + forcing)

    values = state.T
    first = slope(values)
    second = slope(values + first / 2)
    third = slope(values + second / 2)
    return (values + (first + 2 * (second + third) + slope(values + third)) / 6).T
