"""Merging a machine's copy of a campaign into the local copy. Both may have changed."""

import os
import shutil
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from fabneso_plus.campaign.directory import MARKER_FILE
from fabneso_plus.campaign.journal_migration import get_migrated_path
from fabneso_plus.campaign.request import REQUEST_FILE
from fabneso_plus.campaign.task_directory import replace_task_directory
from fabneso_plus.driver.file_transfer import FileTransfer, RemoteFile
from fabneso_plus.driver.job_handle import JobHandle
from fabneso_plus.errors import RemoteError
from fabneso_plus.execution.ssh.connection import Connection
from fabneso_plus.io.files import is_inside_directory, read_json
from fabneso_plus.io.locks import hold_file_lock
from fabneso_plus.reporting.result import OUTCOME_FILE
from fabneso_plus.reporting.summary_file import SUMMARY_FILE

# It holds what an interrupted fetch has downloaded, by machine.
_STAGING_DIRECTORY = ".fetch"
_SHARED_DIRECTORIES = ("requests", "builds", "checkpoints", "RUNS")
# The page is rendered here, since it shows local results too.
_UNFETCHED_FILES = (MARKER_FILE, "report.html")
# A smaller difference between the two clocks cannot be told from the transfer's duration.
_MIN_CLOCK_OFFSET_SECONDS = 2.0

type _Outcomes = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class _RemoteCampaign:
    """A machine's files and its outcome.json by task. `clock_offset` is local minus its time."""

    files: list[RemoteFile]
    outcomes: _Outcomes
    clock_offset: float

    def list_task_files(self, task: str) -> list[RemoteFile]:
        files = (file for file in self.files if file.name.startswith(f"{task}/"))
        return [file for file in files if file.name != f"{task}/{OUTCOME_FILE}"]

    def is_older(self, outcome: Mapping[str, Any], local_outcome: Mapping[str, Any]) -> bool:
        has_same_clock = outcome["machine"] == local_outcome["machine"]
        offset = 0.0 if has_same_clock else self.clock_offset
        return bool(outcome["time"] + offset < local_outcome["time"])


def fetch_campaign(connection: Connection, handle: JobHandle, *, raw: bool = False) -> None:
    """Download what is new. Of two results of a task, the later one is kept."""
    if handle.machine.runs_in_process:
        return
    staging = handle.campaign.directory / _STAGING_DIRECTORY / handle.machine.name
    staging.parent.mkdir(exist_ok=True)
    download = partial(connection.download_archive, campaign_name=handle.campaign.name)
    with hold_file_lock(staging.parent / ".lock", lambda: None):
        merge_campaign(FileTransfer(download, staging), handle, raw=raw)


def merge_campaign(transfer: FileTransfer, handle: JobHandle, *, raw: bool = False) -> None:
    local, staging = handle.campaign.directory, transfer.staging
    staging.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".listing-", dir=staging) as listing:
        remote = _list_remote_campaign(transfer, Path(listing), raw)
        local_outcomes = _read_outcomes(local)
        tasks = [
            t for t in remote.outcomes if _should_fetch_task(t, remote, local_outcomes, handle)
        ]
        has_latest = _has_latest_result(remote, local_outcomes)
        shared = [file for file in remote.files if _should_fetch_file(file, local, has_latest)]
        transfer.append_files(_list_journal_files(remote, local), local)
        transfer.stage_files(
            [*shared, *(f for t in tasks for f in remote.list_task_files(t))], local
        )
        for file in (file for file in shared if file.is_copied_to(staging)):
            (local / file.name).parent.mkdir(parents=True, exist_ok=True)
            (staging / file.name).replace(local / file.name)
        for task in tasks:
            _install_task(remote.list_task_files(task), staging, Path(listing, task), local / task)
    shutil.rmtree(staging)
    if (local / "runs.csv").exists() and (tasks or shared or not (local / "report.html").exists()):
        from fabneso_plus.reporting.html_report import write_html_report

        write_html_report(local)


def _list_remote_campaign(transfer: FileTransfer, directory: Path, raw: bool) -> _RemoteCampaign:
    start_time = time.time()
    transfer.download("list_files", directory, raw=raw)
    clock, margin = int((directory / "clock").read_text()), _MIN_CLOCK_OFFSET_SECONDS
    is_synchronised = start_time - margin < clock < time.time() + margin
    files = []
    for entry in (directory / "files").read_bytes().split(b"\0")[:-1]:
        size, modification_time, name = os.fsdecode(entry).split(" ", 2)
        if not is_inside_directory(name):
            raise RemoteError(f"The fetched list of files holds {name}, outside the campaign.")
        files.append(RemoteFile(name, int(size), float(modification_time)))
    offset = 0.0 if is_synchronised else time.time() - clock
    return _RemoteCampaign(files, _read_outcomes(directory), offset)


def _read_outcomes(campaign: Path) -> _Outcomes:
    return {path.parent.name: read_json(path) for path in campaign.glob(f"*/{OUTCOME_FILE}")}


def _should_fetch_task(
    task: str, remote: _RemoteCampaign, local_outcomes: _Outcomes, handle: JobHandle
) -> bool:
    local, outcome = handle.campaign.directory, remote.outcomes[task]
    if (local_outcome := local_outcomes.get(task)) is None:
        return True
    names = [file.name for file in remote.list_task_files(task)]
    if f"{task}/{SUMMARY_FILE}" not in names and (local / task / SUMMARY_FILE).exists():
        return False
    if outcome["time"] == local_outcome["time"]:
        return not all((local / name).exists() for name in names)
    # A request that was repeated after the local result asks for the machine's stored one.
    is_requested = outcome.get("request") == handle.request_id and (
        read_json(handle.directory / REQUEST_FILE)["time"] > local_outcome["time"]
        and local_outcome["machine"] != outcome["machine"]
    )
    return is_requested or not remote.is_older(outcome, local_outcome)


def _has_latest_result(remote: _RemoteCampaign, local_outcomes: _Outcomes) -> bool:
    """Return whether the local runs.csv and results.h5 are no newer than the machine's."""
    times = {outcome["time"] for outcome in remote.outcomes.values()}
    return all(
        local["time"] in times
        or any(not remote.is_older(o, local) for o in remote.outcomes.values())
        for local in local_outcomes.values()
    )


def _should_fetch_file(file: RemoteFile, local: Path, has_latest_result: bool) -> bool:
    """Decide for a file that is in neither the journal nor a task's directory."""
    path, (directory, _, rest) = local / file.name, file.name.partition("/")
    if file.name in _UNFETCHED_FILES or file.is_copied_to(local):
        return False
    if not rest:
        return has_latest_result or not path.exists()
    if directory == "requests" and path.name == REQUEST_FILE:
        # Every request is written here first, and a repeated one is not uploaded.
        return not path.exists()
    # A run directory from the shared cache is a symlink into another campaign.
    return directory in _SHARED_DIRECTORIES and path.parent.resolve().is_relative_to(
        local.resolve()
    )


def _list_journal_files(remote: _RemoteCampaign, local: Path) -> list[RemoteFile]:
    """Return the array files first, so that no fetched line refers to a missing array."""
    files = (file for file in remote.files if Path(file.name).parent == Path("journal"))
    new_files = (f for f in files if not get_migrated_path(local / f.name, f.size).exists())
    return sorted(new_files, key=lambda file: file.name.endswith(".jsonl"))


def _install_task(files: list[RemoteFile], staging: Path, source: Path, target: Path) -> None:
    """Move staged `files` to `source`, which has their outcome.json, and rename it to `target`."""
    if not all(file.is_copied_to(staging) for file in files):
        raise RemoteError(f"The result of {target.name} changed while it was fetched. Fetch again.")
    for file in files:
        (source.parent / file.name).parent.mkdir(parents=True, exist_ok=True)
        (staging / file.name).replace(source.parent / file.name)
    replace_task_directory(source, target)
