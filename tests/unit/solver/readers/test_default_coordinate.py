import numpy as np

from fabneso_plus.runner.output_validation import OutputSchema
from fabneso_plus.solver.protocol import OutputValue


def test_run_stored_without_default_coordinate_stays_valid():
    times = np.array([0.0, 0.5, 1.0])
    runs = [OutputValue(np.ones(3)), OutputValue(np.ones(3), times), OutputValue(np.ones(2))]
    stored, new, short = OutputSchema().update_and_validate({"y": run} for run in runs)
    assert stored["y"].coordinate.tolist() == new["y"].coordinate.tolist()
    assert "is short" in short
