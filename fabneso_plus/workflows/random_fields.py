"""Adding a Gaussian random field to a parameter space."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist

from fabneso_plus.config.priors import RandomFieldConfig
from fabneso_plus.errors import InputError
from fabneso_plus.uq.core.dependence import ScoreMixture
from fabneso_plus.uq.core.distributions import Distribution
from fabneso_plus.uq.core.parameter_space import ParameterSpace, RandomField
from fabneso_plus.uq.filtering.matern import MaternCovariance
from fabneso_plus.workflows.array_sources import load_coordinates, load_point_values

# The correlation matrix is dense, and is factorised.
MAX_FIELD_SIZE = 5000
# Keeps the correlation matrix of a smooth field positive definite.
_NUGGET = 1e-8


def add_random_field(
    space: ParameterSpace, name: str, config: RandomFieldConfig, directory: Path
) -> ParameterSpace:
    """Return `space` with a column ``name[i]`` for each point. Files are in `directory`."""
    key = f"{name}.random_field"
    points = load_coordinates(f"{key}.coordinates", config.coordinates, directory, MAX_FIELD_SIZE)
    moments = []
    for label, source in (("mean", config.mean), ("matern.std", config.matern.std)):
        values = load_point_values(f"{key}.{label}", source, points, directory)
        if len(values) not in (1, len(points)):
            raise InputError(f"{key}.{label} has {len(values)} values, for {len(points)} points.")
        moments.append(np.broadcast_to(values, len(points)).astype(float).tolist())
    if min(moments[1]) <= 0:
        raise InputError(f"{key}.matern.std must be above 0, not {min(moments[1]):g}.")
    length, smoothness = config.matern.length, config.matern.smoothness
    kernel = MaternCovariance(1.0, length, smoothness, points, np.zeros(points.shape[1]))
    # A grid has few distinct distances, and the Bessel function is slow.
    distances, inverse = np.unique(cdist(points, points).round(14), return_inverse=True)
    correlations = np.ones(len(distances))
    correlations[1:] = kernel.compute_correlations(distances[1:])
    matrix = (1 - _NUGGET) * correlations[inverse].reshape(len(points), len(points))
    np.fill_diagonal(matrix, 1.0)
    field = RandomField(name, space.dimension, tuple(map(tuple, points.tolist())))
    copula = ScoreMixture.from_correlation(space.dimension + np.arange(len(points)), matrix)
    marginals = enumerate(zip(*moments, strict=True))
    space = space.add_parameters({f"{name}[{i}]": Distribution("normal", m) for i, m in marginals})
    return replace(space, dependences=(*space.dependences, copula), fields=(*space.fields, field))
