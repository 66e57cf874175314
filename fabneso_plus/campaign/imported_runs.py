"""Runs that were imported from a table. No change to the solver outdates them."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from fabneso_plus.campaign.directory import Campaign
from fabneso_plus.campaign.run_store import RunRecord
from fabneso_plus.io.files import compute_digest
from fabneso_plus.solver.function.solver import format_values
from fabneso_plus.solver.protocol import FAILED, OK, Outputs, OutputValue

# An imported record's setup digest, call, only source, and the prefix of its journal file.
IMPORTED = "imported"


class ImportedOutputs(dict[str, OutputValue]):
    """The outputs of an imported run, which need not be the same as the solver's."""


def has_imported_runs(campaign: Campaign) -> bool:
    return any(campaign.journal_directory.glob(f"{IMPORTED}-*.jsonl"))


def compute_input_digest(
    parameters: Mapping[str, Any], replica: int, defaults: Mapping[str, Any]
) -> str:
    """Identify a run by its replica and by its values that differ from the solver's `defaults`."""
    overrides = {name: value for name, value in parameters.items() if value != defaults.get(name)}
    return compute_digest(IMPORTED, format_values(overrides), replica)


def create_imported_record(
    parameters: dict[str, Any], replica: int, result: Outputs | str
) -> RunRecord:
    """Return the first attempt at a run. `result` is its outputs, or why it counts as failed."""
    key = compute_input_digest(parameters, replica, {})
    record = RunRecord(key, IMPORTED, "0", parameters, replica, 0, [time.time(), 0], IMPORTED, 1)
    if isinstance(result, str):
        record.status, record.reason, record.sources = FAILED, result, {}
    else:
        record.status, record.sources = OK, {IMPORTED: result}
    return record


def has_same_result(first: RunRecord, second: RunRecord) -> bool:
    """Return whether two imported records have the same outputs, or both have none."""
    outputs: list[Any] = [(record.sources or {}).get(IMPORTED, {}) for record in (first, second)]
    return outputs[0].keys() == outputs[1].keys() and all(
        np.array_equal(output.values, outputs[1][name].values)
        for name, output in outputs[0].items()
    )
