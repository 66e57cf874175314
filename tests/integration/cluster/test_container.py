import os
import shutil
import stat
import subprocess
from pathlib import Path

from testbed.workspace import require_component

SOLVER = """\
#!/bin/sh
[ -e /only-in-the-image ] && [ -s mesh.xml ] && echo "$1" >y.txt
"""


def test_solver_runs_in_apptainer_image(workspace, cluster):
    apptainer = shutil.which("apptainer", path=os.environ.get("APPTAINER_BIN"))
    require_component(
        apptainer and shutil.which("busybox"), "Apptainer (or APPTAINER_BIN) and a static busybox"
    )
    workspace.write_files(
        {"root/bin/solve": SOLVER, "root/only-in-the-image": "", "case/mesh.xml": "<a/>"}
    )
    shutil.copy(shutil.which("busybox"), workspace.directory / "root/bin/sh")
    image, path = (
        cluster.directory / f"{cluster.home.name}.sif",
        f"{Path(apptainer).parent}:{os.defpath}",
    )
    subprocess.run([apptainer, "--quiet", "build", image, "root"], env={"PATH": path}, check=True)
    solver = f"solver: {{executable: solve, arguments: ['{{{{ a }}}}'], container: {image}}}"
    workspace.write_files({"case/config.yml": solver + "\noutputs: {y: {file: y.txt}}"})
    assert "apptainer" in workspace.run_fabsim("testcluster", "run:case,a=1", status=2)
    # Where an ordinary user may not open /dev/fuse, Apptainer must unpack the image.
    fuse = Path("/dev/fuse")
    can_mount = fuse.exists() and fuse.stat().st_mode & stat.S_IWOTH
    cluster.configure(
        run_prefix_commands=[f"export PATH={path}:$PATH"],
        container_runtime="apptainer" if can_mount else "apptainer --unsquash",
    )
    workspace.run_fabsim("testcluster", "ensemble:case,a=1:3:3,name=x,wait=true")
    assert [row["y"] for row in workspace.read_runs("x")] == ["1.0", "2.0", "3.0"]
    image.unlink()
    assert image.name in workspace.run_fabsim("testcluster", "run:case,a=1", status=2)
    cluster.configure(run_prefix_commands=[f"export PATH={path}:$PATH"], container=str(image))
    assert image.name in workspace.run_fabsim("testcluster", "run:advection_diffusion", status=2)
