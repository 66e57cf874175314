"""Resolves the distance= option of abc_calibrate."""

from pathlib import Path

import numpy as np

from fabneso_plus.errors import InputError
from fabneso_plus.solver.function.loading import load_function
from fabneso_plus.uq.calibration import distances
from fabneso_plus.uq.core.distributions import Distribution
from fabneso_plus.uq.core.observations import Observations


def resolve_distance(option: str | Path, observations: Observations) -> distances.Distance:
    """Return the named or user-defined distance. Raise `InputError` if it cannot be applied."""
    for observed in observations:
        if np.any(observed.half_width):
            raise observed.build_error("an interval has no distance. Give value: and noise_std:.")
        if option in ("moments", "kl") and np.ptp(observed.values[observed.is_present]) == 0:
            raise observed.build_error(f"distance={option} needs a sample of different values.")
        is_inferred = isinstance(observed.noise_std, Distribution)
        if option == "euclidean" and is_inferred and observed.size > 1:
            raise observed.build_error(
                "distance=euclidean cannot infer noise_std, since it favours the smallest noise. "
                "Give its value, or use gp_calibrate or tmcmc_calibrate."
            )
    if isinstance(option, Path):
        return _load_distance(option)
    if option == "euclidean":
        return distances.EuclideanDistance(observations)
    return distances.compute_kl_divergence if option == "kl" else distances.compute_moment_distance


def _load_distance(path: Path) -> distances.Distance:
    file_name, _, function_name = path.name.rpartition(":")
    if not file_name:
        raise InputError(f"distance={path.name} names no function. Write {path.name}:FUNCTION.")
    function = load_function(path.with_name(file_name), function_name)

    def compute_distance(simulated: distances.OutputValues, data: distances.OutputValues) -> float:
        squeezed = {name: rows[0] if len(rows) == 1 else rows for name, rows in simulated.items()}
        try:
            return float(function(squeezed, data))
        except Exception as error:
            raise InputError(
                f"distance={path.name} raised {error!r}. It receives the simulated and observed "
                "arrays as two dictionaries by output, and must return one number."
            ) from error

    return compute_distance
