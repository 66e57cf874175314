import numpy as np
import pytest

from fabneso_plus.runner.output_validation import OutputSchema, OutputSchemaChangedError
from fabneso_plus.solver.protocol import OutputValue


def build_run(coordinate):
    return {"y": OutputValue(np.ones(len(coordinate)), np.asarray(coordinate, dtype=float))}


@pytest.mark.parametrize(
    ("first", "second", "is_short"),
    [
        (np.arange(0, 1, 0.1), np.arange(0, 1, 0.001), False),
        (np.arange(0, 1.0001, 0.001), np.arange(0, 1.3, 0.3), False),
        ((np.arange(10) + 0.5) / 10, (np.arange(100) + 0.5) / 100, False),
        (np.arange(10), np.arange(11), True),
        (-np.arange(10), -np.arange(11), True),
        (np.linspace(0, 0.9, 500), np.linspace(0, 1, 21), True),
    ],
    ids=["end excluded", "overshoot", "cell centres", "one row", "descending", "finer"],
)
def test_run_is_short_only_by_a_whole_step(first, second, is_short):
    results = OutputSchema().update_and_validate(map(build_run, (first, second)))
    assert [isinstance(result, str) for result in results] == [is_short, False]


def test_grid_in_use_is_kept_until_a_run_does_not_cover_it():
    schema, grid = OutputSchema(), np.linspace(0, 1, 11)
    schema.update_grids([build_run(grid)])
    schema.update_grids([build_run(np.linspace(0, 1, 50))])
    schema.update_grids([build_run(np.linspace(0.05, 1, 50))], native_names=["y"])
    np.testing.assert_array_equal(schema.coordinates["y"], grid)
    with pytest.raises(OutputSchemaChangedError):
        schema.update_grids([build_run(np.linspace(0.05, 1, 50))])
    np.testing.assert_array_equal(schema.coordinates["y"], grid[1:])


def test_longer_run_restarts_only_if_an_accepted_run_becomes_short():
    schema = OutputSchema()
    schema.update_and_validate([build_run(np.arange(0, 1, 0.1))])
    schema.update_and_validate([build_run(np.arange(0, 1, 0.01))])
    with pytest.raises(OutputSchemaChangedError):
        schema.update_and_validate([build_run(np.arange(0, 2, 0.1))])
