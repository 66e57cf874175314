"""Output specifications for the files that a session's filters write."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

_FILTER = re.compile(
    r"""(?is)<FILTER\s[^>]*?TYPE\s*=\s*["'](\w+)["'][^>]*?(?:/>|>(.*?)</FILTER>)"""
)
_PARAMETER = re.compile(r"""(?is)<PARAM\s+NAME\s*=\s*["'](\w+)["']\s*>([^<]*)""")
_MAX_PROBE_NAMES = 8
# The end of the name of the field file that each filter writes last.
_FIELD_SUFFIXES = {
    "Checkpoint": "_{last}.chk",
    "CheckpointCellModel": "_{last}.chk",
    "AverageFields": "_avg.fld",
    "MovingAverage": "_movAvg.fld",
    "FieldConvert": "_fc.fld",
    "ReynoldsStresses": "_stress.fld",
    "MaxMinFields": "_min.fld",
    "BodyFittedVelocity": "_min.fld",
    "ThresholdMax": "_max.fld",
    "ThresholdMin": "_min.fld.fld",
}

type Settings = dict[str, Any]


class FilterDraft(NamedTuple):
    """A session's outputs.

    Attributes:
        outputs: Those that are complete as they stand, by name.
        field_outputs: Those that sample a field file, along a line that the user must choose.
        other_filters: The types of the filters for which there is no draft.
    """

    outputs: dict[str, Settings]
    field_outputs: dict[str, Settings]
    other_filters: list[str]


def draft_filter_outputs(session: str, stem: str, fields: Sequence[str]) -> FilterDraft:
    """Draft the outputs of the text `session`, whose name is `stem` and variables are `fields`."""
    draft = FilterDraft({}, {}, [])
    for kind, body in _FILTER.findall(session):
        parameters = {name: value.strip() for name, value in _PARAMETER.findall(body)}
        base = parameters.get("OutputFile") or stem
        if kind in _FIELD_SUFFIXES:
            suffix = _FIELD_SUFFIXES[kind]
            if parameters.get("MaxOrMin", "").lower().startswith("max"):
                suffix = "_max.fld"
            if not base.endswith((".vtu", ".dat", ".plt")):
                file = re.sub(r"\.(fld|chk)$", "", base) + suffix
                name = re.sub(r"(?<!^)(?=[A-Z])", "_", kind).lower()
                _add_output(
                    draft.field_outputs, name, {"file": file, "variable": [*fields, "u"][0]}
                )
                continue
        specs = list(_list_series(kind, base, parameters, fields))
        for name, settings in specs:
            _add_output(draft.outputs, name, settings | {"coordinate_label": "time"})
        if not specs:
            draft.other_filters.append(kind)
    return draft


def _add_output(outputs: dict[str, Settings], name: str, settings: Settings) -> None:
    names = (name, *(f"{name}_{number}" for number in range(2, len(outputs) + 2)))
    outputs[next(candidate for candidate in names if candidate not in outputs)] = settings


def _list_series(
    kind: str, base: str, parameters: dict[str, str], fields: Sequence[str]
) -> Iterator[tuple[str, Settings]]:
    def name_file(extension: str) -> str:
        return base.removesuffix(extension) + extension

    def list_columns(extension: str, columns: dict[str, str]) -> Iterator[tuple[str, Settings]]:
        return ((k, {"file": name_file(extension), "column": v}) for k, v in columns.items())

    match kind:
        case "HistoryPoints":
            labels = _label_points(parameters.get("Points", ""))
            for field in fields:
                name = f"probes_{field}" if fields[1:] else "probes"
                yield name, {"file": name_file(".his"), "variable": field} | labels
        case "CellHistoryPoints":
            yield "cell_probes", {"file": name_file(".his"), "column": "1"}
        case "Electrogram":
            yield "electrogram", {"file": name_file(".ecg")}
        case "Energy1D":
            yield "spectrum", {"file": name_file(".eny")}
        case "Energy":
            yield from list_columns(
                ".eny", {"kinetic_energy": "Kinetic energy", "enstrophy": "Enstrophy"}
            )
        case "ModalEnergy":
            yield from list_columns(".mdl", {"modal_energy": "Energy"})
        case "Mean":
            yield from list_columns(".avg", {f"mean_{field}": field for field in fields})
        case "Error":
            yield from list_columns(".err", {f"error_{field}": f"{field}_L2" for field in fields})
        case "Integral":
            composites = re.findall(r"C\[[^\]]*\]", parameters.get("Composites", ""))
            columns = {
                f"integral_{field}_{index}": f"{composite}_{field}_integral"
                for index, composite in enumerate(composites)
                for field in fields
            }
            yield from list_columns(".int", columns)
        case "AeroForces":
            yield from list_columns(".fce", {"force_1": "F1-total", "force_2": "F2-total"})
        case "AeroForcesSPM":
            yield from list_columns(".fce", {"force_1": "1", "force_2": "2"})


def _label_points(text: str) -> Settings:
    numbers = text.split()
    points = [numbers[index : index + 3] for index in range(0, len(numbers) - 2, 3)]
    if not 1 < len(points) <= _MAX_PROBE_NAMES:
        return {}
    axes = [axis for axis in range(3) if len({point[axis] for point in points}) > 1]
    return {"probe_names": [" ".join(f"{'xyz'[a]}={point[a]}" for a in axes) for point in points]}
