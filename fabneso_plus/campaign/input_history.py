"""Compare a request's inputs with those of the earlier requests of the same config."""

import glob
from collections.abc import Collection, Sequence

from fabneso_plus.campaign.directory import Campaign
from fabneso_plus.campaign.request import Request, StoredRequest, read_requests
from fabneso_plus.campaign.run_cache import INPUT_DIGEST_LENGTH, REQUEST_DIGEST_LENGTH
from fabneso_plus.config.model import Config
from fabneso_plus.solver.tracing.states import read_file_state

_RESULT_SETTINGS = (
    "executable", "arguments", "python", "vectorised", "seed_parameter", "new_parameters",
    "container", "steps", "stdin",
)  # fmt: skip
_MAX_LISTED_CHANGES = 5


def find_stored_inputs(
    config: Config, required: Collection[str], history: Sequence[StoredRequest]
) -> tuple[str, ...] | None:
    """Return an earlier request's keyed files, if they include `required` and are unchanged.

    Format 1 keyed its runs by more files. Keying by the same ones keeps those runs valid.
    """
    for inputs in (request.files["inputs"] for request in history):
        states = (read_file_state(str(config.directory / n)) == d for n, d in inputs.items())
        if inputs.keys() >= set(required) and all(states):
            return tuple(sorted(inputs))
    return None


def has_campaign_with_inputs(request: Request) -> bool:
    """Return whether an unnamed campaign has the same config name and input digest."""
    label, name = request.config_label, request.default_campaign_name
    input_digest = name[:-REQUEST_DIGEST_LENGTH][-INPUT_DIGEST_LENGTH:]
    pattern = f"{glob.escape(label)}_*_{input_digest}{'?' * REQUEST_DIGEST_LENGTH}"
    return any(request.machine.results_root.glob(pattern))


def describe_input_changes(request: Request, campaign: Campaign) -> str | None:
    """Return a sentence that names the inputs whose change makes earlier runs stale, if any."""
    if request.is_named:
        history = read_requests(campaign)
    elif has_campaign_with_inputs(request):
        return None
    else:
        pattern = f"{glob.escape(request.config_label)}_{request.task}_*"
        paths = sorted(campaign.directory.parent.glob(pattern), key=lambda p: p.stat().st_mtime)
        requests = (stored for path in paths[-1:] for stored in read_requests(Campaign(path)))
        history = [stored for stored in requests if stored.origin == str(request.options.config)]
    changes = [_list_changes(request, stored) for stored in history]
    if not changes or not all(changes):
        return None
    return f"Inputs have changed since the last runs of this config: {join_changes(changes[0])}."


def join_changes(descriptions: Sequence[str]) -> str:
    omitted_count = len(descriptions) - _MAX_LISTED_CHANGES
    suffix = f", and {omitted_count} more" if omitted_count > 0 else ""
    return ", ".join(descriptions[:_MAX_LISTED_CHANGES]) + suffix


def _list_changes(request: Request, stored: StoredRequest) -> list[str]:
    old, new = stored.files["inputs"], {**request.files.unkeyed, **request.files.inputs}
    names = sorted({*old, *request.files.inputs})
    changes = [name for name in names if stored.digests.get(name) != new.get(name)]
    stages = [stage.model_dump(mode="json") for stage in request.config.solver]
    for key in _RESULT_SETTINGS:
        if [s.get(key) for s in stages] != [s.get(key) for s in stored.config["solver"]]:
            changes.append(f"solver.{key}")
    return changes
