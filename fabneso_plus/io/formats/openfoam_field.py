"""The field files in OpenFOAM's time directories, in ASCII or binary form."""

import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fabneso_plus.errors import InputError, suggest_name
from fabneso_plus.io.formats.openfoam import COMPONENT_NAMES
from fabneso_plus.io.formats.text import open_binary, read_head

_SIGNATURE = re.compile(rb"FoamFile\s*\{[^}]*\bclass\s+\w+Field\b")
_VALUE = rb"\s+(?:uniform\s+([^;]+);|nonuniform\s+List<(\w+)>\s*(\d+)\s*([({]))"
_COMPONENT_COUNTS = {
    b"scalar": 1,
    b"sphericalTensor": 1,
    b"vector": 3,
    b"symmTensor": 6,
    b"tensor": 9,
}


def is_field_file(head: bytes) -> bool:
    return bool(_SIGNATURE.search(head))


def read_field(path: Path, patch: str | None, component: str | None) -> NDArray[np.float64]:
    """Return the values of the cells, or of the faces of `patch`, as (count[, components])."""
    with open_binary(path) as file:
        content = file.read()
    if patch is None:
        match = re.search(rb"\binternalField" + _VALUE, content)
    else:
        entry = rb"\s" + re.escape(patch.encode()) + rb"\s*\{[^{}]*?\bvalue" + _VALUE
        match = re.compile(entry).search(content, max(content.rfind(b"boundaryField"), 0))
    if match is None:
        subject = f"the patch '{patch}'" if patch else "internalField"
        raise InputError(f"{path} holds no values of {subject}.")
    if match[1]:
        row = _parse_numbers(match[1])
        values = np.tile(row, (_count_elements(path, patch, content), 1))
    else:
        values = _parse_list(path, content, match)
    if component is None:
        return values[:, 0] if values.shape[1] == 1 else values
    names = COMPONENT_NAMES.get(values.shape[1], ())
    indices = {key: i for i, name in enumerate(names) for key in (name, str(i))}
    if component not in indices:
        raise InputError(f"{path} has no component '{component}'. {suggest_name(component, names)}")
    return values[:, indices[component]]


def _parse_numbers(text: bytes) -> NDArray[np.float64]:
    return np.array(text.translate(bytes.maketrans(b"()", b"  ")).split(), dtype=float)


def _parse_list(path: Path, content: bytes, match: re.Match[bytes]) -> NDArray[np.float64]:
    shape, start = (int(match[3]), _COMPONENT_COUNTS[match[2]]), match.end()
    header = content[: content.index(b"}")]
    if match[4] == b"{":
        return np.tile(_parse_numbers(content[start : content.index(b"}", start)]), (shape[0], 1))
    if re.search(rb"\bformat\s+binary", header):
        dtype = np.dtype(
            (">" if b"MSB" in header else "<") + ("f4" if b"scalar=32" in header else "f8")
        )
        count = min(shape[0] * shape[1], (len(content) - start) // dtype.itemsize)
        values = np.frombuffer(content, dtype, count, start).astype(float)
    else:
        end = content.find(b";", start)
        values = _parse_numbers(content[start:end]) if end > 0 else np.empty(0)
    if values.size != shape[0] * shape[1]:
        raise InputError(f"{path} is truncated: it declares {shape[0]} values.")
    return values.reshape(shape)


def _count_elements(path: Path, patch: str | None, content: bytes) -> int:
    """Return how many cells or faces share a uniform value, or 1 if the mesh does not say."""
    if not re.search(rb"\bclass\s+vol", content):
        return 1
    name, pattern = "owner", rb"nCells:\s*(\d+)"
    if patch:
        name, pattern = "boundary", rb"\s%b\s*\{[^}]*nFaces\s+(\d+)" % re.escape(patch.encode())
    for mesh_file in (path.parents[1] / "constant" / "polyMesh").glob(f"{name}*"):
        if match := re.search(pattern, read_head(mesh_file)):
            return int(match[1])
    return 1
