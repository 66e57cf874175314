"""A node on which every run fails must not change a calibration."""

from tests.support.solvers import CountingSolver


def test_runs_that_fail_on_bad_node_are_retried_on_another(workspace, cluster):
    CountingSolver(
        workspace,
        cluster.directory,
        before="[[ $SLURMD_NODENAME == n1 ]] || { echo 'bad node' >&2; exit 1; }; sleep 0.3",
        settings="observations: {y: {value: 0.5, noise_std: 0.1}}\n",
    )
    cluster.configure(corespernode=2)
    workspace.run_fabsim("testcluster", "history_match:case,a=0:1,slots=4,name=x,wait=true")
    assert {row["status"] for row in workspace.read_runs("x")} == {"ok"}
    (log,) = cluster.get_campaign_directory("x").glob("requests/*/job-*.log")
    assert "succeeded before now fails (exit status 1: bad node)" in log.read_text()
