"""The Hasegawa-Wakatani equations on the periodic square of side 40."""

import numpy as np

from fabneso_plus.proxies import driftwave


def advance(state, alpha=2, kappa=1):
    """Advance states of shape (particles, values). Those with the same parameters go together."""
    for own_alpha, own_kappa in set(np.broadcast(alpha, kappa)):
        same = np.broadcast_to((alpha == own_alpha) & (kappa == own_kappa), len(state))
        state[same] = driftwave.advance(state[same], own_alpha, own_kappa, interval=0.5, side=40)
    return state
