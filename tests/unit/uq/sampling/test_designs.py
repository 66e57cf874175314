import numpy as np
import pytest
from scipy.spatial import KDTree

from fabneso_plus.errors import InputError
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.sampling import designs


def compute_min_distance(points):
    return KDTree(points).query(points, k=2)[0][:, 1].min()


@pytest.mark.parametrize("kind", designs.DESIGNS)
@pytest.mark.parametrize(("point_count", "dimension"), [(1, 1), (2, 3), (5, 1), (37, 103)])
def test_design_is_in_unit_cube_and_seeded(kind, point_count, dimension):
    first, second = (
        designs.DESIGNS[kind](point_count, dimension, create_generator(1)) for _ in range(2)
    )
    assert first.shape == (point_count, dimension)
    assert ((first >= 0) & (first < 1)).all()
    assert np.array_equal(first, second)


@pytest.mark.parametrize(("point_count", "dimension"), [(20, 2), (100, 8), (700, 3), (700, 12)])
def test_maximin_is_latin_and_beats_random_hypercubes(point_count, dimension):
    points = designs.sample_maximin(point_count, dimension, create_generator(0))
    assert (np.arange(point_count) == np.sort((points * point_count).astype(int), axis=0).T).all()
    hypercubes = [
        designs.sample_latin_hypercube(point_count, dimension, create_generator(seed))
        for seed in range(20)
    ]
    assert compute_min_distance(points) > 1.15 * max(map(compute_min_distance, hypercubes))


@pytest.mark.parametrize(
    "design", [designs.sample_sobol, designs.sample_halton, designs.sample_random]
)
def test_sequences_are_nested(design):
    assert np.array_equal(
        design(50, 3, create_generator(2))[:20], design(20, 3, create_generator(2))
    )


def test_farthest_points_avoid_existing_and_duplicates():
    candidates = np.array([[0.0], [0.1], [0.45], [1.0], [1.0]])
    assert designs.select_farthest_points(candidates, 9, existing=np.array([[0.0]])).tolist() == [
        3,
        2,
        1,
    ]


def test_grid_includes_bounds_and_distinct_integers():
    space = ParameterSpace.parse(a="0:1:3", b="loguniform:1:1000", c="integer:1:2", d="normal:0:1")
    points = designs.build_grid(space, 4)
    assert len(points) == 3 * 4 * 2 * 4
    assert np.unique(points[:, 0]).tolist() == [0, 0.5, 1]
    np.testing.assert_allclose(np.unique(points[:, 1]), [1, 10, 100, 1000])
    assert np.abs(points[:, 3]).max() < 2


def test_oversized_grid_is_rejected():
    with pytest.raises(InputError, match="10,000,000"):
        designs.build_grid(ParameterSpace.parse(a="0:1:1e9", b="0:1:1e9"), 5)
