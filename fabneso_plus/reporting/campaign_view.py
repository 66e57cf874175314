"""Read a stored or fetched campaign from Python, without its config or solver."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from fabneso_plus.campaign.directory import Campaign
from fabneso_plus.config.machines import load_machine
from fabneso_plus.errors import InputError, suggest_name
from fabneso_plus.reporting.datasets import read_datatree, read_run_frame
from fabneso_plus.reporting.result import OUTCOME_FILE, Result

if TYPE_CHECKING:
    import pandas
    import xarray


@dataclass(frozen=True)
class CampaignView:
    """A campaign's runs and results. ``view["pce_analysis"]`` is that task's latest `Result`."""

    directory: Path

    @property
    def results(self) -> dict[str, Result]:
        """The latest result of each task, by the task's name."""
        names = sorted(path.parent.name for path in self.directory.glob(f"*/{OUTCOME_FILE}"))
        return {name: Result(self.directory, name) for name in names}

    def __getitem__(self, task: str) -> Result:
        if task not in (results := self.results):
            raise KeyError(
                f"{self.directory} has no result of {task}. {suggest_name(task, results)}"
            )
        return results[task]

    def to_dataframe(self) -> pandas.DataFrame:
        """Return a row for each run, with its status, parameters and scalar outputs."""
        return read_run_frame(self.directory)

    def to_datatree(self) -> xarray.DataTree:
        """Return the groups `parameters` and `outputs` of all runs, arrays included."""
        return read_datatree(self.directory)


def open_campaign(name: str | Path) -> CampaignView:
    """Open a campaign by its name, or by the path of its directory."""
    root = load_machine("localhost").results_root
    for directory in (root / name, Path(name).expanduser().absolute()):
        if Campaign(directory).exists():
            return CampaignView(directory)
    names = [campaign.name for campaign in Campaign.find_all(root)]
    raise InputError(
        f"There is no campaign '{name}' in {root}, or at that path. "
        f"{suggest_name(str(name), names)}"
    )
