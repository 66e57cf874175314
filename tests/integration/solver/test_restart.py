"""An interrupted run continues from its last complete checkpoint."""

import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import fabneso_plus
from fabneso_plus.errors import InputError
from fabneso_plus.io.files import SHIPPED_DIRECTORY
from fabneso_plus.solver.nektar.restart import read_checkpoint_time
from testbed.workspace import wait_until

# It waits, halfway through writing checkpoint 3, until it is restarted.
COUNTER = """
#!/bin/sh
step=0 total=100
[ "$1" = --restart ] && read step total <"$2"
while [ $step -lt 5 ]; do
  step=$((step + 1)) total=$((total + step))
  echo "step $step"
  printf "$step 1" >state_$step.chk
  [ $step != 3 ] || [ -n "$1" ] || { : >waiting; sleep 60; }
  echo "$step $total" >state_$step.chk
done
echo $total >y.txt
"""
COUNTER_CONFIG = """
solver:
  steps: [{executable: echo, arguments: [mesh]}, {executable: counter}]
  restart: {checkpoint: "state_{last}.chk", arguments: [--restart, "{{ checkpoint }}"]}
outputs: {y: {file: y.txt}}
"""


def kill_during_run(workspace, request, file_name, signal_number=signal.SIGTERM):
    """Start `request`, end it once its run has written `file_name`, and return the directory."""
    with workspace.start_fabsim("localhost", request) as process:
        try:
            wait_until(lambda: any(workspace.directory.glob(f"results/a/RUNS/*/{file_name}")))
            (directory,) = workspace.directory.glob("results/a/RUNS/*")
        finally:
            process.send_signal(signal_number)
        if signal_number == signal.SIGKILL:
            os.killpg(int((directory / ".status").read_text().split()[1]), signal.SIGKILL)
        process.communicate()
    return directory


def write_nektar_case(parameters):
    shutil.copytree(SHIPPED_DIRECTORY / "config_files/advection_diffusion", "case")
    session = Path("case/conditions.xml")
    session.write_text(session.read_text().replace("</PARAMETERS>", f"{parameters}</PARAMETERS>"))
    Path("case/config.yml").write_text(
        "solver: {executable: ADRSolver, restart: true}\n"
        "outputs: {probes: {file: probes.his, variable: u}}"
    )


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_run_skips_torn_checkpoint_and_finished_steps(workspace, signal_number):
    workspace.write_files({"case/counter": COUNTER, "case/config.yml": COUNTER_CONFIG})
    workspace.write_files({"case/state_4.chk": "4 999\n"})
    directory = kill_during_run(workspace, "run:case,name=a", "waiting", signal_number)
    assert fabneso_plus.run("case", name="a")["outputs"]["y"] == 115
    expected = ["mesh", *(f"step {step}" for step in (1, 2, 3, 3, 4, 5))]
    assert (directory / "stdout").read_text().splitlines() == expected


@pytest.mark.parametrize(("processes", "field_format"), [(1, "Xml"), (2, "Xml"), (1, "Hdf5")])
def test_nektar_restart_equals_unbroken_run(workspace, nektar_directory, processes, field_format):
    write_nektar_case("<P> IO_CheckSteps = NumSteps/5 </P>")
    # A run stopped after checkpoint 3 is imitated, as one of 100 steps is too short to catch.
    config = Path("case/config.yml")
    arguments = f"arguments: [-i, {field_format}, conditions.xml, mesh.xml], restart"
    config.write_text(config.read_text().replace("restart", arguments))
    workspace.write_files({"machines_user.yml": f"localhost: {{neso_bin_dir: {nektar_directory}}}"})
    unbroken = fabneso_plus.run("case", name="a", processes=processes)
    expected = unbroken["outputs"]["probes"]
    (directory,) = unbroken.campaign.glob("RUNS/*")
    shutil.rmtree(unbroken.campaign / "journal")
    (directory / ".status").unlink()
    for name in ("conditions_4.chk", "conditions_5.chk", "conditions.fld"):
        (directory / name).rename(workspace.directory / name)
    torn = directory / "conditions_3.chk" / ("P0000001.fld" if processes > 1 else "")
    for path in (torn, directory / "probes.his"):
        os.truncate(path, int(0.7 * path.stat().st_size))
    assert read_checkpoint_time(directory / "conditions_3.chk") is None
    actual = fabneso_plus.run("case", name="a", processes=processes)["outputs"]["probes"]
    np.testing.assert_allclose(actual, expected, atol=1e-6)
    log = (directory / "stdout").read_text()
    assert [log.count(f'Writing: "conditions_{n}.chk') for n in range(6)] == [1, 1, 1, 2, 2, 2]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [("", "writes none"), ("<P> IO_CheckSteps = 25 </P>", "OutputFrequency=10")],
)
def test_nektar_session_that_cannot_restart_is_rejected(workspace, nektar, parameters, message):
    write_nektar_case(parameters)
    with pytest.raises(InputError, match=message):
        fabneso_plus.run("case")
