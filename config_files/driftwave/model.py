"""The Hasegawa-Wakatani equations on the periodic square of side 40."""

from fabneso_plus.proxies import driftwave


def advance(state, alpha=2, kappa=1):
    return driftwave.advance(state, alpha, kappa, interval=0.5, side=40)
