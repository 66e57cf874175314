"""Decide which of a config's files are part of run keys, and which are only visible to runs."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fabneso_plus.campaign.input_history import (
    find_stored_inputs,
    has_campaign_with_inputs,
    join_changes,
)
from fabneso_plus.campaign.request import Request, StoredRequest
from fabneso_plus.config.model import Config
from fabneso_plus.solver import inputs
from fabneso_plus.solver.credentials import is_credential


@dataclass(frozen=True)
class InputSelection:
    """A config's files by relative path, grouped as in `InputDigests`."""

    keyed: tuple[str, ...]
    unkeyed: tuple[str, ...]
    directories: tuple[str, ...]


def create_request_with_inputs(
    config: Config,
    format_1_config: Config,
    history: Sequence[StoredRequest] | None,
    create_request: Callable[[Config, InputSelection], Request],
) -> Request:
    """Return the request, keyed as in format 1 if a campaign already has such runs.

    Args:
        format_1_config: `config`, with the inputs that format 1 inferred from installed programs.
        history: The requests of the named campaign, or None if the request names none.
    """
    keyed, by_type = inputs.select_keyed_inputs(config), inputs.select_inputs(format_1_config)
    visible, oversized, directories = inputs.select_visible_files(config, [*keyed, *by_type])
    if oversized:
        print(
            f"Runs do not see these large files of {config.directory}: {join_changes(oversized)}. "
            "List each under solver.inputs or solver.ignore.",
            file=sys.stderr,
        )

    def create_keyed_request(source: Config, names: Sequence[str]) -> Request:
        unkeyed = tuple(sorted(set(visible) - set(names)))
        return create_request(source, InputSelection(tuple(names), unkeyed, directories))

    if stored := find_stored_inputs(config, keyed, history or ()):
        return create_keyed_request(format_1_config if stored == by_type else config, stored)
    if history is None and (keyed != by_type or config != format_1_config):
        request = create_keyed_request(format_1_config, by_type)
        if has_campaign_with_inputs(request):
            return request
    if config.state_space and config.stages[0].vectorised:
        # A filter calls this function in the driver's process, where reads are not recorded.
        presumed = (name for name in by_type if not is_credential(config.directory, name))
        keyed = tuple(sorted({*keyed, *presumed}))
    return create_keyed_request(config, keyed)
