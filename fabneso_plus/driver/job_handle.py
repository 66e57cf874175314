"""Job handles: the local record of each request, from which its jobs are found again."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fabneso_plus.campaign.directory import Campaign
from fabneso_plus.campaign.request import REQUEST_FILE, Request, StoredRequest, read_requests
from fabneso_plus.config.machines import Machine
from fabneso_plus.errors import InputError, suggest_name
from fabneso_plus.execution.allocation import Allocation
from fabneso_plus.io.files import compute_code_digest, compute_digest, read_json
from fabneso_plus.runner.progress import FINISHED

_UNFETCHED_MARKER = ".unfetched"


@dataclass(frozen=True)
class JobHandle:
    """One request of a campaign. Its jobs are identified by name, so no job id has to be stored."""

    campaign: Campaign
    request_id: str
    task: str
    machine: Machine

    @classmethod
    def from_request(cls, campaign: Campaign, request: Request) -> JobHandle:
        return cls(campaign, request.identity, request.task, request.machine)

    @property
    def directory(self) -> Path:
        return self.campaign.get_request_directory(self.request_id)

    @property
    def job_prefix(self) -> str:
        return f"fabneso-{compute_digest(self.machine.results_path, self.campaign.name)[:8]}-"

    @property
    def job_name(self) -> str:
        return self.job_prefix + self.request_id[:8]

    @property
    def campaign_name(self) -> str:
        return self.campaign.name

    @property
    def is_unfinished(self) -> bool:
        if not self.machine.runs_in_process:
            return (self.directory / _UNFETCHED_MARKER).exists()
        return all(status["state"] != FINISHED for status in self.read_local_statuses())

    def read_local_statuses(self) -> list[dict[str, Any]]:
        return [read_json(path) for path in self.directory.glob("status-*.json")]

    def mark_submitted(self) -> None:
        (self.directory / _UNFETCHED_MARKER).touch()

    def mark_fetched(self) -> None:
        (self.directory / _UNFETCHED_MARKER).unlink(missing_ok=True)

    def render_job_script(self, allocation: Allocation, call_id: str) -> str:
        from fabneso_plus.execution.scripts import render_script

        variables = {"job_handle": self, "code_digest": compute_code_digest(), "call_id": call_id}
        return render_script("job", machine=self.machine, allocation=allocation, **variables)


def find_job_handles(machine: Machine, name: str | None) -> list[JobHandle]:
    """Return a campaign's unfinished requests, else its last; with no name, all unfinished ones."""
    campaigns = Campaign.find_all(machine.results_root)
    if name is None:
        handles = [handle for campaign in campaigns for handle in _list_handles(campaign, machine)]
        return [handle for handle in handles if handle.is_unfinished]
    campaign = Campaign.from_name(machine.results_root, name)
    if not campaign.exists():
        hint = suggest_name(name, (other.name for other in campaigns))
        raise InputError(f"There is no campaign '{name}' in {machine.results_root}. {hint}")
    if not (handles := _list_handles(campaign, machine)):
        machines = ", ".join({request.machine["name"] for request in read_requests(campaign)})
        raise InputError(
            f"The campaign '{name}' was run on {machines or 'no machine'}, not on {machine.name}."
        )
    return [handle for handle in handles if handle.is_unfinished] or handles[-1:]


def find_latest_campaign(machine: Machine) -> str | None:
    paths = machine.results_root.glob(f"*/requests/*/{REQUEST_FILE}")
    for path in sorted(paths, key=os.path.getmtime, reverse=True):
        if StoredRequest.read(path).machine["name"] == machine.name:
            return path.parents[2].name
    return None


def _list_handles(campaign: Campaign, machine: Machine) -> list[JobHandle]:
    """Return a remote machine's requests, or each task's last local request, oldest first."""
    handles = [
        JobHandle(campaign, request.identity, request.task, machine)
        for request in reversed(read_requests(campaign))
        if request.machine["name"] == machine.name
    ]
    latest = {handle.task: handle for handle in handles}
    return [
        handle for handle in handles if latest[handle.task] is handle or not machine.runs_in_process
    ]
