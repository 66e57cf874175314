"""Nektar++ field files as restart files: written as HDF5, and read in any of their formats."""

import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from xml.etree import ElementTree

import h5py
import numpy as np
from numpy.typing import NDArray

from fabneso_plus.errors import InputError, OutputError, suggest_name
from fabneso_plus.io.files import is_inside_directory
from fabneso_plus.solver.nektar.elements import AXIS_COUNTS, TRIANGLE, ReferenceElement
from fabneso_plus.solver.nektar.mesh import (
    Mesh,
    decompress_base64,
    extract_block_text,
    parse_id_list,
    read_attribute,
)
from fabneso_plus.solver.nektar.session import Session

FIELD_SUFFIXES = (".fld", ".chk", ".rst")
_MODIFIED_A, _MODIFIED_B = 4, 5
_ASCII = h5py.string_dtype("ascii")

# Field names, element ids, and flat coefficients ordered by field, element and mode.
type _Partition = tuple[list[str], Sequence[int], NDArray]


@dataclass(frozen=True)
class NektarStateFiles:
    """A state is `fields` at the mesh nodes, shape (fields * nodes,). Other variables restart at 0.

    Attributes:
        interval: The simulated time of one run, from which the restart time is computed.
    """

    mesh: Mesh
    variables: tuple[str, ...]
    fields: tuple[str, ...]
    input: str
    output: str
    interval: float

    @classmethod
    def from_sessions(
        cls, names: list[str], files: list[bytes], fields: Sequence[str]
    ) -> Self | None:
        """Parse the result of `RunInputs.render_sessions`. Return None if it has no variables."""
        variables = re.findall(r"<V\b[^>]*>\s*([^<\s]+)", extract_block_text(files, "VARIABLES"))
        if not variables:
            return None
        for name in set(fields) - set(variables):
            hint = suggest_name(name, variables)
            raise InputError(f"The session has no variable '{name}'. {hint}")
        conditions = extract_block_text(files, "CONDITIONS")
        parameters = Session.parse(conditions.encode()).evaluate_parameters()
        if re.search(r'(?i)PROPERTY\s*=\s*"HOMOGENEOUS"', conditions):
            raise InputError("The session has homogeneous directions, which filters cannot use.")
        try:
            mesh = Mesh.parse(files, parameters)
        except (KeyError, ValueError, zlib.error) as error:
            reason = error if isinstance(error, InputError) else f"It is corrupt: {error!r}."
            raise InputError(f"The mesh in {', '.join(names)} cannot be used. {reason}") from None
        fields = tuple(fields or variables)
        output = re.sub(r"\.xml(\.gz)?$", ".fld", names[0])
        restart = _find_restart_file(conditions, fields)
        return cls(mesh, tuple(variables), fields, restart, output, _compute_interval(parameters))

    def write(self, path: Path, state: NDArray, step: int) -> None:
        """Write the initial state of the 1-based `step`."""
        values = np.zeros((len(self.variables), len(self.mesh.nodes)))
        indices = [self.variables.index(name) for name in self.fields]
        values[indices] = state.reshape(len(indices), -1)
        blocks = self.mesh.blocks
        block_values = np.hsplit(values, np.cumsum([block.node_count for block in blocks])[:-1])
        with h5py.File(path, "w", locking=False) as file:
            root = file.create_group("NEKTAR")
            root.attrs["FORMAT_VERSION"] = np.uint32(1)
            data, decomposition = [], []
            for number, (block, nodal) in enumerate(zip(blocks, block_values, strict=True), 1):
                transform = block.reference.nodal_to_modal
                data.append((nodal.reshape(-1, len(transform)) @ transform.T).ravel())
                decomposition += [len(block.ids), nodal.size, 0, 0, 0, 0, number]
                _write_basis(root.create_group(str(number)), block.reference, self.variables)
            root["DATA"] = np.concatenate(data)
            root["ELEMENTIDS"] = np.concatenate([block.ids for block in blocks]).astype("u4")
            root["DECOMPOSITION"] = np.array(decomposition, "u8")
            time = repr((step - 1) * self.interval)
            root.create_group("Metadata").attrs.create("Time", time, dtype=_ASCII)

    def read(self, path: Path) -> NDArray:
        modal: dict[str, dict[int, NDArray]] = {}
        try:
            for names, ids, data in _read_partitions(path):
                for name, rows in zip(names, data.reshape(len(names), len(ids), -1), strict=True):
                    modal.setdefault(name, {}).update(zip(ids, rows, strict=True))
            nodal = [
                np.array([modal[name][i] for i in block.ids]) @ block.reference.modal_to_nodal.T
                for name in self.fields
                for block in self.mesh.blocks
            ]
            return np.concatenate(nodal, axis=None)
        except (OSError, KeyError, ValueError, zlib.error, ElementTree.ParseError) as error:
            problem = "is corrupt, or for another mesh" if path.exists() else "is missing"
            raise OutputError(f"{path.name} {problem} ({type(error).__name__})") from None


def _find_restart_file(conditions: str, fields: Sequence[str]) -> str:
    pattern = r'(?is)<FUNCTION\s+NAME\s*=\s*"InitialConditions".*?</FUNCTION'
    files = {
        variable.strip(): read_attribute(tag, "FILE")
        for tag in re.findall(r"<F\b[^>]*>", "".join(re.findall(pattern, conditions)))
        for variable in read_attribute(tag, "VAR").split(",")
    }
    name, *other_names = {files.get(field, files.get("", "")) for field in fields}
    if other_names or not name or not is_inside_directory(name):
        raise InputError(
            "A filter restarts the solver from a file in the run directory. In the session's "
            f'InitialConditions, write <F VAR="{",".join(fields)}" FILE="state.rst" />.'
        )
    return name


def _compute_interval(parameters: Mapping[str, float]) -> float:
    values = {name.lower(): value for name, value in parameters.items()}
    interval = values.get("timestep", 0) * round(values.get("numsteps", 0))
    if not interval > 0:
        raise InputError(
            "The session needs TimeStep and NumSteps, which together span one observation interval."
        )
    return float(interval)


def _write_basis(group: h5py.Group, element: ReferenceElement, variables: Sequence[str]) -> None:
    shape = element.shape
    basis = [_MODIFIED_A, _MODIFIED_B] if shape == TRIANGLE else [_MODIFIED_A] * AXIS_COUNTS[shape]
    mode_counts = ",".join([str(element.mode_count)] * len(basis))
    group.attrs["BASIS"] = np.array(basis, "i4")
    group.attrs.create("FIELDS", list(variables), dtype=_ASCII)
    group.attrs.create("SHAPE", shape, dtype=_ASCII)
    group.attrs.create("NUMMODESPERDIR", f"UNIORDER:{mode_counts}", dtype=_ASCII)


def _read_partitions(path: Path) -> Iterator[_Partition]:
    if path.is_dir():
        for rank_file in sorted(path.glob("P*.fld")):
            yield from _read_partitions(rank_file)
    elif h5py.is_hdf5(path):
        with h5py.File(path, "r", locking=False) as file:
            root = file["NEKTAR"]
            ids, data = root["ELEMENTIDS"][:].tolist(), root["DATA"][:]
            for count, size, *_, group in root["DECOMPOSITION"][:].reshape(-1, 7).tolist():
                # Under MPI, a rank without elements of some shape leaves an empty entry.
                if count:
                    yield list(root[str(group)].attrs["FIELDS"]), ids[:count], data[:size]
                    ids, data = ids[count:], data[size:]
    else:
        for element in ElementTree.parse(path).iter("ELEMENTS"):
            data = np.frombuffer(decompress_base64(element.text), "<f8")
            yield element.attrib["FIELDS"].split(","), parse_id_list(element.get("ID")), data
