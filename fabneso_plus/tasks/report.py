"""Redraw a campaign's figures for print, each with its data, and rebuild its page.

It reads only stored results, so it needs no solver and repeats no analysis. Each figure is
written beside its task's summary, with the plotted values in NAME.data.csv.
"""

from pathlib import Path
from typing import ClassVar, Literal

from pydantic import Field

from fabneso_plus.campaign.directory import Campaign
from fabneso_plus.config.options import TaskOptions, resolve_machine
from fabneso_plus.driver.job_handle import find_latest_campaign
from fabneso_plus.driver.task_spec import define_task
from fabneso_plus.errors import InputError, suggest_name
from fabneso_plus.reporting.result import OUTCOME_FILE, Message


class Options(TaskOptions):
    positional: ClassVar[tuple[str, ...]] = ("name",)

    name: str | None = Field(default=None, description="The campaign; by default the latest")
    results_dir: Path | None = Field(
        default=None, description="The campaign's directory, instead of name"
    )
    format: Literal["png", "svg", "pdf"] = Field(
        default="png", description="Of the figures; png is at 300 dots per inch"
    )


def _find_campaign(options: Options) -> Campaign:
    if options.results_dir:
        if options.name:
            raise InputError(f"Give name={options.name} or results_dir=, not both.")
        return Campaign(options.results_dir.expanduser().absolute())
    machine = resolve_machine(options)
    if (name := options.name or find_latest_campaign(machine)) is None:
        raise InputError(f"There is no campaign in {machine.results_root}. Give results_dir=.")
    campaign = Campaign.from_name(machine.results_root, name)
    if not campaign.exists():
        hint = suggest_name(name, (c.name for c in Campaign.find_all(machine.results_root)))
        raise InputError(f"There is no campaign '{name}' in {machine.results_root}. {hint}")
    return campaign


def redraw_report(options: Options) -> Message:
    from fabneso_plus.driver.local import lock_campaign
    from fabneso_plus.reporting.redraw import redraw_campaign

    campaign = _find_campaign(options)
    if not (campaign.exists() and any(campaign.directory.glob(f"*/{OUTCOME_FILE}"))):
        raise InputError(f"{campaign.directory} has no results. From a cluster, use fetch_results.")
    with lock_campaign(campaign):
        paths, stale_tasks = redraw_campaign(campaign.directory, options.format)
    lines = [f"Drew {len(paths)} figure(s), each with its data in NAME.data.csv.", *map(str, paths)]
    if stale_tasks:
        lines.append(
            f"The figures of {', '.join(stale_tasks)} are from release 0.2.0 or earlier, and were "
            "not redrawn. Repeat those commands first: they reuse the stored runs."
        )
    lines.append(f"Report: {campaign.directory / 'report.html'}")
    return Message("\n".join(lines), exit_status=int(bool(stale_tasks)))


report = define_task(Options, redraw_report)
