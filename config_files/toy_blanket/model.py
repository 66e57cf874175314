"""A toy: Monte Carlo neutrons in a spherical shell of lithium and lead, in two energy groups.

The cross sections are invented round numbers. They give a tritium breeding ratio of a likely
shape, with noise that varies over the inputs, and are of no use for designing a blanket.
"""

import numpy as np

INNER_RADIUS = 100.0  # cm
# Events per cm of flight. The rows are fast and slow neutrons.
SCATTER, SLOW_DOWN, MULTIPLY, CAPTURE, BREED = range(5)
WITHOUT_LITHIUM_6 = np.array([[0.06, 0.02, 0.02, 0.002, 0.002], [0.12, 0, 0, 0.004, 0]])
PURE_LITHIUM_6 = np.array([[0, 0, 0, 0, 0.002], [0, 0, 0, 0, 0.05]])


def simulate(enrichment, thickness, neutrons=500, seed=0):
    """Return the tritons bred per source neutron, and the variance of that estimate.

    `enrichment` is the percentage of lithium-6, and `thickness` that of the shell in cm.
    """
    generator = np.random.default_rng(seed)
    rates = np.cumsum(WITHOUT_LITHIUM_6 + enrichment / 100 * PURE_LITHIUM_6, axis=1)
    tritons = np.zeros(int(neutrons))
    source = np.arange(len(tritons))
    group = np.zeros_like(source)
    radius, cosine = np.full(len(source), INNER_RADIUS), np.ones(len(source))
    while len(source):
        radius = fly(radius, cosine, generator.exponential(1 / rates[group, -1]))
        draw = generator.uniform(0, rates[group, -1])
        event = (draw[:, None] > rates[group]).sum(axis=1)
        inside = radius < INNER_RADIUS + thickness
        np.add.at(tritons, source[inside & (event == BREED)], 1)
        group = np.where(event == SCATTER, group, 1)
        offspring = inside * np.select([event == MULTIPLY, event < MULTIPLY], [2, 1])
        source, group, radius = (np.repeat(each, offspring) for each in (source, group, radius))
        cosine = generator.uniform(-1, 1, len(source))
    return {"tbr": tritons.mean(), "tbr_variance": tritons.var(ddof=1) / len(tritons)}


def fly(radius, cosine, path):
    """Return the radius after a path through material. Crossing the hollow core is free."""
    along, miss_squared = radius * cosine, radius**2 * (1 - cosine**2)
    half_chord = np.sqrt(np.maximum(INNER_RADIUS**2 - miss_squared, 0))
    crosses = (along < 0) & (along + path > -half_chord)
    return np.sqrt(miss_squared + (along + path + 2 * half_chord * crosses) ** 2)
