"""Submission of a resolved task to a remote machine, as one archive and one command."""

import json
import re
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from fabneso_plus.campaign.directory import MARKER_FILE, Campaign
from fabneso_plus.campaign.request import REQUEST_FILE, StoredRequest
from fabneso_plus.driver.fetch import fetch_campaign
from fabneso_plus.driver.job_handle import JobHandle
from fabneso_plus.driver.job_monitor import wait_and_fetch
from fabneso_plus.driver.resolution import ResolvedTask
from fabneso_plus.driver.resource_estimation import compute_signature, estimate_allocation
from fabneso_plus.execution import installation
from fabneso_plus.execution.schedulers import get_scheduler
from fabneso_plus.execution.ssh.connection import Connection, ScriptReply
from fabneso_plus.io.files import compute_code_digest, list_package_files, write_private_text
from fabneso_plus.reporting.result import Result
from fabneso_plus.runner.build_selection import compute_site_digest
from fabneso_plus.solver import binding
from fabneso_plus.solver.dependencies import list_external_files


def submit_request(task: ResolvedTask) -> Result:
    # The machine file's limits can reject a request before any login.
    estimate_allocation(task, task.request.machine)
    with Connection(task.request.machine) as connection:
        return submit_over_connection(connection, task)


def submit_over_connection(connection: Connection, task: ResolvedTask) -> Result:
    campaign, probe = task.campaign, probe_machine(connection, task)
    machine = get_scheduler(task.request.machine).apply_limits(task.request.machine, probe)
    allocation = estimate_allocation(task, machine, is_probed=True)
    if not allocation.resources.gpus and re.search("--gres|--gpus", str(machine.sbatch_options)):
        print(
            "Without gpus=, all runs on a node share the GPUs in sbatch_options.", file=sys.stderr
        )
    if programs := probe.get("missing"):
        raise binding.build_missing_program_error(programs[0], machine.name, machine.neso_bin_dir)
    if images := probe.get("no_image"):
        raise binding.build_missing_image_error(images[0], machine.name)
    installation.ensure_environment(connection, probe)
    request = replace(task.request, machine=machine)
    handle = JobHandle.from_request(campaign, request)
    environment = machine.modules, machine.run_prefix_commands, machine.neso_bin_dir
    build = probe.get("program"), environment, sorted(request.files.unkeyed.items())
    signature = compute_signature(request, allocation, build)
    campaign.create()
    stored = request.save(campaign, allocation, signature)
    handle.mark_submitted()
    latest = json.loads(probe.get("latest", ["{}"])[0])
    if latest.get("signature") == signature and "changed" not in probe:
        fetch_campaign(connection, handle)
        handle.mark_fetched()
        return Result(campaign.directory, request.task).mark_repeated()
    message = _upload_and_submit(connection, handle, stored, probe)
    if request.options.wait:
        return wait_and_fetch(connection, handle, message)
    command = f"fabsim {machine.name}"
    hint = f"'{command} stat' shows its progress; '{command} wait_complete' waits and fetches."
    return Result(campaign.directory, request.task, pending=f"{message}\n{hint}")


def probe_machine(connection: Connection, task: ResolvedTask) -> ScriptReply:
    """Query the machine's limits, programs and existing files in one round trip."""
    config, handle = task.request.config, JobHandle.from_request(task.campaign, task.request)
    return connection.run_script(
        "probe",
        job_handle=handle,
        code_digest=compute_code_digest(),
        programs=binding.list_required_programs(config, connection.machine.container_runtime),
        images=binding.list_container_images(config),
        site=compute_site_digest(connection.machine),
        files=list_external_files(task.spec.solver),
    )


def _upload_and_submit(
    connection: Connection, handle: JobHandle, stored: StoredRequest, probe: ScriptReply
) -> str:
    with tempfile.TemporaryDirectory() as staging:
        stored.write(Path(staging, REQUEST_FILE))
        script = handle.render_job_script(stored.allocation, stored.call_id)
        write_private_text(Path(staging, "job.sh"), script)
        reply = connection.run_script(
            "submit",
            {"request": Path(staging), **_list_uploads(handle.campaign, stored, probe)},
            job_handle=handle,
            code_digest=compute_code_digest(),
            call_id=stored.call_id,
            shard_count=stored.allocation.shard_count,
        )
    name, machine = handle.campaign.name, handle.machine.name
    if "running" in reply:
        return f"The campaign {name} is on {machine} already, as job {', '.join(reply['running'])}."
    return f"Submitted the campaign {name} to {machine}, as job {', '.join(reply['submitted'])}."


def _list_uploads(campaign: Campaign, stored: StoredRequest, probe: ScriptReply) -> dict[str, Path]:
    """Return the files that the machine lacks, by their names in the archive."""
    root = campaign.directory
    large_files = (root / "files" / digest for digest in stored.digests.values())
    paths = [root / MARKER_FILE, root / stored.snapshot, *filter(Path.exists, large_files)]
    paths += [*campaign.journal_directory.glob("[!.]*"), *root.glob("builds/*")]
    members = {path.relative_to(root).as_posix(): path for path in paths}
    uploads = {name: path for name, path in members.items() if name not in probe.get("has", ())}
    if "code" not in probe:
        uploads |= {f"code/{name}": path.resolve() for name, path in list_package_files().items()}
    return uploads
