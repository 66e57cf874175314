import numpy as np


def advance(state, gain=0.8, bend=0.3, shift=0):
    """Advance states of shape (particles, 3). The model is linear if bend is 0."""
    return (gain * state.T + bend * np.sin(np.roll(state.T, 1, axis=0)) + shift).T
