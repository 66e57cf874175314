"""Monotone transforms that make an objective's values more like a Gaussian process's."""

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.gp.fitting import fit_gp
from fabneso_plus.uq.gp.process import GaussianProcess


def fit_warped_process(
    features: FloatArray, values: FloatArray, generator: np.random.Generator, offset: float = 0.05
) -> GaussianProcess:
    """Fit (runs,) values, or their logarithmic distance from either extreme, whichever is likelier.

    The first logarithm suits a minimum between steep walls, and the second a well in a plateau.
    `offset` is the gap between the extreme and the logarithm's pole, relative to the range.
    """
    gap = offset * np.ptp(values)
    options = [(values, 0.0)]
    if gap > 0:
        above, below = np.log(values - values.min() + gap), np.log(values.max() + gap / 10 - values)
        options += [(above, -above.sum()), (-below, -below.sum())]
    processes = [
        fit_gp(features, warped, generator, degree=0, start_count=2) for warped, _ in options
    ]
    # The restricted likelihood has one degree of freedom fewer than there are runs.
    scores = [
        process.compute_log_likelihood() + log_jacobian * (1 - 1 / len(values))
        for process, (_, log_jacobian) in zip(processes, options, strict=True)
    ]
    return processes[int(np.argmax(scores))]
