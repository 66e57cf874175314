"""Files of named arrays: HDF5, netCDF 3 and 4, NumPy's .npy and .npz, and MATLAB's .mat."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fabneso_plus.errors import InputError, suggest_name
from fabneso_plus.io.numbers import mask_fill_values
from fabneso_plus.io.table import Table

_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
# HDF5's signature follows an optional user block, which MATLAB's format 7.3 uses.
_HDF5_OFFSETS = (0, 512, 1024, 2048, 4096)
_PLACEHOLDER_DIMENSION = b"This is a netCDF dimension but not a netCDF variable"
_CF_ATTRIBUTES = (
    "_FillValue",
    "missing_value",
    "valid_range",
    "valid_min",
    "valid_max",
    "scale_factor",
    "add_offset",
    "_Unsigned",
)


class ArrayFile:
    """Arrays by name, in nested mappings. A name is a path, with slashes between groups."""

    def __init__(self, path: Path, root: Any) -> None:
        self.path, self._root = path, root

    def list_names(self, group: str = "") -> list[str]:
        node = self._find_node(group)
        return list(node) if isinstance(node, Mapping) else []

    def has_array(self, name: str) -> bool:
        node = self._find_node(name)
        return node is not None and not isinstance(node, Mapping)

    def get_shape(self, name: str) -> tuple[int, ...]:
        return tuple(np.shape(self._find_node(name)))

    def read_array(self, name: str | None) -> NDArray[Any]:
        """Return an array with NaN for its missing values. `name` is optional if there is one."""
        names = self.list_names()
        if name is None and len(names) != 1:
            raise InputError(f"{self.path} has several arrays. Set dataset: {', '.join(names)}.")
        name = name or names[0]
        if (node := self._find_node(name)) is None:
            hint = suggest_name(name, names[:50])
            raise InputError(f"{self.path} has no dataset {name}. {hint}")
        if isinstance(node, Mapping):
            raise InputError(f"{name} is a group; name one of {', '.join(node)}.")
        return self._decode_array(node)

    def find_coordinate(self, name: str) -> str | None:
        """Return the name of the array that the file defines as the first axis of `name`."""
        return None

    def _decode_array(self, node: Any) -> NDArray[Any]:
        return np.asarray(node)

    def _find_node(self, name: str) -> Any:
        node = self._root
        for part in filter(None, name.split("/")):
            if not isinstance(node, Mapping) or part not in node:
                return None
            node = node[part]
        return node


class _Hdf5File(ArrayFile):
    def get_shape(self, name: str) -> tuple[int, ...]:
        node = self._find_node(name)
        return self.read_array(name).shape if "MATLAB_class" in node.attrs else node.shape

    def has_array(self, name: str) -> bool:
        return super().has_array(name) and not _is_placeholder(self._find_node(name))

    def find_coordinate(self, name: str) -> str | None:
        dataset = self._find_node(name)
        scales = dataset.dims[0].values() if "DIMENSION_LIST" in dataset.attrs else ()
        names = (s.name for s in scales if s.dtype.kind in "fiu" and not _is_placeholder(s))
        return next(names, None)

    def _decode_array(self, node: Any) -> NDArray[Any]:
        values = np.asarray(node[()])
        if "MATLAB_class" in node.attrs:  # stored in column-major order, with at least two axes
            return values.T.squeeze()
        attributes = {key: node.attrs[key] for key in _CF_ATTRIBUTES if key in node.attrs}
        return _decode_cf(values, attributes, is_netcdf="_NCProperties" in node.file.attrs)


class _Netcdf3File(ArrayFile):
    def find_coordinate(self, name: str) -> str | None:
        dimensions = self._find_node(name).dimensions
        variable = self._find_node(dimensions[0]) if dimensions else None
        if variable is None or variable.dimensions != dimensions[:1]:
            return None
        return str(dimensions[0]) if variable.data.dtype.kind in "fi" else None

    def _decode_array(self, node: Any) -> NDArray[Any]:
        attributes = {key: getattr(node, key) for key in _CF_ATTRIBUTES if hasattr(node, key)}
        return _decode_cf(np.array(node.data), attributes, is_netcdf=True)


def _is_placeholder(dataset: Any) -> bool:
    name = dataset.attrs.get("NAME", b"")
    return (name.encode() if isinstance(name, str) else name).startswith(_PLACEHOLDER_DIMENSION)


def _decode_cf(
    stored: NDArray[Any], attributes: Mapping[str, Any], *, is_netcdf: bool
) -> NDArray[Any]:
    """Mask and unpack values by the CF conventions, whose limits apply to the stored values."""
    if stored.dtype.kind not in "fiu":
        return stored
    fills = [np.ravel(attributes.get(key, ())) for key in ("_FillValue", "missing_value")]
    if is_netcdf and stored.dtype.kind == "i" and stored.itemsize in (2, 4) and not fills[0].size:
        fills.append(np.array([np.iinfo(stored.dtype).min + 1]))  # the default fill value
    is_missing = np.isin(stored, np.concatenate([fill.astype(stored.dtype) for fill in fills]))
    limits = np.ravel(attributes.get("valid_range", (-np.inf, np.inf)))
    lower, upper = attributes.get("valid_min", limits[0]), attributes.get("valid_max", limits[-1])
    if stored.dtype.kind == "i" and "true" in str(attributes.get("_Unsigned", "")).lower():
        stored, modulus = stored.astype(f"u{stored.itemsize}"), 256**stored.itemsize
        lower, upper = (np.float64(x) % modulus if np.isfinite(x) else x for x in (lower, upper))
    scale = np.ravel(attributes.get("scale_factor", 1.0)).astype(float)[0]
    offset = np.ravel(attributes.get("add_offset", 0.0)).astype(float)[0]
    values = mask_fill_values(stored.astype(float)) * scale + offset
    for limit, is_outside in ((lower, np.less), (upper, np.greater)):
        limit = np.ravel(limit)[0]
        # Some producers state the limits of packed integers in unpacked units, as floats.
        is_unpacked = stored.dtype.kind != "f" and limit.dtype.kind == "f"
        is_missing |= is_outside(values if is_unpacked else stored, limit)
    return np.where(is_missing, np.nan, values)


def is_array_file(head: bytes) -> bool:
    magic = (b"CDF\1", b"CDF\2", b"CDF\5", b"\x93NUMPY", b"MATLAB 5.0")
    is_npz = head.startswith(b"PK\3\4") and b".npy" in head[:300]
    return head.startswith(magic) or is_npz or _is_hdf5(head)


def _is_hdf5(head: bytes) -> bool:
    return any(head.startswith(_HDF5_MAGIC, offset) for offset in _HDF5_OFFSETS)


@contextmanager
def open_array_file(path: Path, head: bytes) -> Iterator[ArrayFile]:
    """Open the file whose first bytes are `head`. Pickled objects are never loaded."""
    if head.startswith(b"CDF\5"):
        raise InputError(f"{path} is in the format CDF-5. Convert it with: nccopy -k nc4.")
    if head.startswith(b"CDF"):
        from scipy.io import netcdf_file

        with path.open("rb") as stream, netcdf_file(stream, mmap=False) as netcdf:
            yield _Netcdf3File(path, netcdf.variables)
    elif head.startswith(b"\x93NUMPY"):
        array = np.load(path)
        fields = {name: array[name] for name in array.dtype.names or ()}
        yield ArrayFile(path, fields or {path.stem: array})
    elif head.startswith(b"PK"):
        with path.open("rb") as stream, np.load(stream) as archive:
            yield ArrayFile(path, archive)
    elif head.startswith(b"MATLAB 5.0"):
        from scipy.io import loadmat

        variables = loadmat(path, appendmat=False, simplify_cells=True)
        yield ArrayFile(path, {k: v for k, v in variables.items() if not k.startswith("__")})
    else:
        import h5py

        # Many cluster file systems do not support locks, and the writer has exited.
        with h5py.File(path, "r", locking=False) as file:
            yield _Hdf5File(path, file)


def convert_to_table(file: ArrayFile, anchor: str | None) -> Table:
    """Return the arrays that are as long as the array `anchor`, or else the longest, as columns."""
    shapes = {
        name: file.get_shape(name) or (1,) for name in file.list_names() if file.has_array(name)
    }
    if anchor and file.has_array(anchor):
        shapes[anchor] = file.get_shape(anchor) or (1,)
    if not shapes:
        raise InputError(f"{file.path} has no array outside its groups. Name one with column.")
    row_count = shapes[anchor][0] if anchor and anchor in shapes else max(shapes.values())[0]
    names, columns, groups = list[str](), [], {}
    for name, shape in shapes.items():
        if shape[0] != row_count or (len(shape) > 2 and name != anchor and len(shapes) > 1):
            continue
        if (array := file.read_array(name)).dtype.kind in "fiub" and array.size:
            columns.append(array.reshape(row_count, -1))
            if len(shape) > 1:
                groups[name] = len(names) + np.arange(columns[-1].shape[1])
            names += (
                [f"{name}[{i}]" for i in range(columns[-1].shape[1])] if len(shape) > 1 else [name]
            )
    if not columns:
        raise InputError(f"{file.path} holds no real numbers.")
    # The array of an .npy file has no name of its own.
    is_unnamed = file.path.suffix == ".npy" and list(shapes) == [file.path.stem]
    values, rows = np.hstack(columns).astype(float), list(range(1, row_count + 1))
    return Table(
        file.path, () if is_unnamed else tuple(names), [], values, rows, column_groups=groups
    )
