"""A figure's scene on disk, and its plotted values as a table."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fabneso_plus.errors import InputError
from fabneso_plus.reporting.tables import write_csv

SCENE_SUFFIX, DATA_SUFFIX = ".figure.npz", ".data.csv"
_FORMAT_VERSION = 1
_CLOSE_PATH_CODE = 79
_DATA_HEADER = ("panel", "title", "x_label", "y_label", "series", "name", "kind", "x", "y", "value")


def write_scene(path: Path, scene: dict[str, Any]) -> None:
    """Write the structure as JSON, in which each array is a slice of one flat array."""
    arrays, size = [np.empty(0)], 0

    def encode_array(value: Any) -> Any:
        nonlocal size
        if not isinstance(value, np.ndarray):
            return value.item()
        arrays.append(np.ma.filled(value.astype(float), np.nan).ravel())
        size += value.size
        return {"offset": size - value.size, "shape": value.shape}

    text = json.dumps(scene | {"format_version": _FORMAT_VERSION}, default=encode_array)
    np.savez_compressed(
        path, layout=np.frombuffer(text.encode(), np.uint8), values=np.concatenate(arrays)
    )


def read_scene(path: Path) -> dict[str, Any]:
    with np.load(path) as archive:
        text, values = archive["layout"].tobytes(), archive["values"]

    def decode_array(entry: dict[str, Any]) -> Any:
        if entry.keys() != {"offset", "shape"}:
            return entry
        return values[entry["offset"] :][: math.prod(entry["shape"])].reshape(entry["shape"])

    scene: dict[str, Any] = json.loads(text, object_hook=decode_array)
    if scene["format_version"] > _FORMAT_VERSION:
        raise InputError(f"{path} was written by a later release. Upgrade fabneso_plus.")
    return scene


def write_figure_data(path: Path, scene: dict[str, Any]) -> None:
    """Write a row for each plotted point, vertex of a bar or band, and cell of a mesh."""
    rows = (
        [panel_index, *_list_labels(panel), series_index, artist["label"], artist["kind"], *point]
        for panel_index, panel in enumerate(scene["panels"])
        for series_index, artist in enumerate(panel["artists"])
        for point in _iterate_points(artist)
    )
    write_csv(path, _DATA_HEADER, rows)


def _list_labels(panel: dict[str, Any]) -> list[str]:
    return [panel[key]["label"] for key in ("title", "x", "y")]


def _iterate_points(artist: dict[str, Any]) -> Iterator[list[float]]:
    if artist["kind"] == "mesh":
        corners = artist["corners"]
        points = corners.reshape(-1, 2)
        if len(points) != len(artist["style"]["facecolors"]):  # The values are those of cells.
            points = ((corners[1:, 1:] + corners[:-1, :-1]) / 2).reshape(-1, 2)
    elif artist["kind"] == "shapes":
        points = artist["vertices"][artist["codes"] != _CLOSE_PATH_CODE]
    else:
        points = artist["points"]
    values = artist.get("values", ())
    values = values if len(values) == len(points) else np.full(len(points), np.nan)
    yield from np.column_stack([points, values]).tolist()
