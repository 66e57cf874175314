"""A Nektar++ run that outlasts its job continues in the successor job."""

import re
from pathlib import Path

import numpy as np

import fabneso_plus
from tests.integration.solver.test_restart import write_nektar_case

# In the first job the solver is suspended after checkpoint 3, so that waiting costs no CPU time.
SLOW_SOLVER = """
#!/bin/sh
grep -q FILE= conditions.xml && exec ADRSolver "$@"
ADRSolver "$@" &
until grep -qs '</NEKTAR>' conditions_3.chk; do sleep 0.02; done
kill -STOP $!
sleep 999
"""
STEPS = "<P> TimeStep = 0.0002 </P><P> NumSteps = 2500 </P><P> IO_CheckSteps = NumSteps/10 </P>"


def test_nektar_run_continues_across_jobs_and_is_cleaned(workspace, cluster, nektar):
    write_nektar_case(STEPS)
    expected = fabneso_plus.run("case", name="unbroken")["outputs"]["probes"]
    workspace.write_files({"case/slow": SLOW_SOLVER})
    cluster.configure(max_wall_time="00:01:00")
    submissions = cluster.count_submissions()
    options = {"machine": "testcluster", "name": "x", "wait": True, "wall_time": "1h"}
    actual = fabneso_plus.run("case", solver="slow", **options)["outputs"]["probes"]
    assert cluster.count_submissions() - submissions == 2
    np.testing.assert_allclose(actual, expected, atol=1e-6)
    (directory,) = cluster.get_campaign_directory("x").glob("RUNS/*")
    # The second job started from the first one's last checkpoint, and not from the beginning.
    remaining = re.findall(r"No\. of Steps: (\d+)", (directory / "stdout").read_text())
    assert [int(remaining[0]), int(remaining[1]) <= 1750] == [2500, True]
    assert "Deleted 1 run directories" in fabneso_plus.clean("x", machine="testcluster").text
    assert not directory.exists()
    assert Path("results/x/runs.csv").exists()
