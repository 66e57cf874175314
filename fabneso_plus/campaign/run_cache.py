"""The reuse of runs between unnamed campaigns that have the same input files."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from fabneso_plus.campaign.directory import Campaign
from fabneso_plus.campaign.run_store import JournalIndex, RunRecord
from fabneso_plus.solver.protocol import OK

# A default campaign name ends with the digest of its inputs, then that of its request.
INPUT_DIGEST_LENGTH, REQUEST_DIGEST_LENGTH = 4, 6


def list_sibling_campaigns(campaign: Campaign) -> list[Campaign]:
    """Return the other campaigns whose default names have the input digest of `campaign`."""
    length = INPUT_DIGEST_LENGTH + REQUEST_DIGEST_LENGTH
    if not re.search(rf"_[0-9a-f]{{{length}}}$", campaign.name):
        return []
    pattern = f"*_{campaign.name[-length:-REQUEST_DIGEST_LENGTH]}{'?' * REQUEST_DIGEST_LENGTH}"
    siblings = map(Campaign, sorted(campaign.directory.parent.glob(pattern)))
    return [sibling for sibling in siblings if sibling != campaign]


@dataclass(frozen=True)
class SharedRunCache:
    """The successful runs of the sibling campaigns that share the input digest of `campaign`."""

    campaign: Campaign

    @cached_property
    def _indices(self) -> dict[Campaign, JournalIndex]:
        return {s: JournalIndex(s.journal_directory) for s in list_sibling_campaigns(self.campaign)}

    def fetch_record(self, key: str, has_outputs: Callable[[RunRecord], bool]) -> RunRecord | None:
        """Return a sibling's record of a run, and link its run directory if that exists."""
        for sibling, index in self._indices.items():
            record = index.load_record(key)
            if record is None or record.status != OK:
                continue
            if (sibling.runs_directory / key).exists():
                (link := self.campaign.runs_directory / key).parent.mkdir(exist_ok=True)
                with suppress(FileExistsError):
                    link.symlink_to(f"../../{sibling.name}/RUNS/{key}")
                return record
            if has_outputs(record):
                return record
        return None
