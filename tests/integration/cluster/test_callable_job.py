"""A function that exists only in the caller's process, as a solver on the cluster."""

import numpy as np

import fabneso_plus


def test_closure_runs_in_slurm_job(workspace, cluster):
    weights = np.array([2.0, 3.0])
    result = fabneso_plus.ensemble(
        lambda a, b: weights @ [a, b],
        a=(0, 1),
        b=(0, 1),
        design={"a": [0.0, 1.0], "b": [1.0, 1.0]},
        machine="testcluster",
        wait=True,
    )
    assert sorted(result.to_dataframe()["y"]) == [3, 5]
