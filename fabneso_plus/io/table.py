"""A table in memory, whatever its file format, and the lookup of its columns."""

import math
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fabneso_plus.errors import InputError, suggest_name
from fabneso_plus.io.numbers import MISSING_VALUE_TOKENS, is_number, mask_fill_values, parse_float

_INDEX = re.compile(r"-?[0-9]+")
# A bracketed integer, as in c_msd[4], is a subscript and not a unit.
_NAME_AND_UNIT = re.compile(r"(.+?)\s*(?:\[(?!\d+\])([^\[\]]*)\]|\((?!\d+\))(.*)\))")
_MAX_LISTED_LABELS = 20


@dataclass(frozen=True)
class Table:
    """A table's cells, parsed only when their column is requested, so text columns are allowed.

    Attributes:
        names: The header, or empty where the file has none.
        rows: The cells of the first rows, as text.
        tail_values: The remaining rows, which are purely numeric, shape (rows, columns).
        line_numbers: The 1-based line of each row of `rows` and `tail_values`.
        coordinate_column: The column that the format defines as the coordinate, such as the time.
        block_indices: For a format with several rows per time, each row's block, shape (rows,).
        column_groups: The column indices of each vector quantity, by name. The key "" holds those
            of an output that names no column.
        identifier_columns: Columns that label rows, and are neither inputs nor outputs.
        ends_with_responses: Whether the last columns are outputs, which a design ignores.
    """

    path: Path
    names: tuple[str, ...]
    rows: list[list[str]]
    tail_values: NDArray[np.float64]
    line_numbers: list[int]
    coordinate_column: int | None = None
    block_indices: NDArray[np.int64] | None = None
    column_groups: Mapping[str, NDArray[np.int64]] = field(default_factory=dict)
    identifier_columns: tuple[int, ...] = ()
    ends_with_responses: bool = False

    def __len__(self) -> int:
        return len(self.line_numbers)

    @property
    def column_count(self) -> int:
        return int(self.tail_values.shape[1])

    @property
    def values(self) -> NDArray[np.float64]:
        """Every cell, shape (rows, columns), with NaN where one is empty."""
        return self.get_columns(np.arange(self.column_count))

    def find_column(self, name: str, excluded: Collection[int | None] = ()) -> int | None:
        """Return the index of the column `name` that is not in `excluded`, or None.

        An exact name has priority, then a name followed by its unit, then any letter case.
        """
        columns = [(i, column) for i, column in enumerate(self.names) if i not in excluded]
        for convert in (str, strip_unit, _normalize_name, lambda n: _normalize_name(strip_unit(n))):
            key = name if convert in (str, strip_unit) else _normalize_name(name)
            matches = [index for index, column in columns if convert(column) == key]
            if len(matches) > 1:
                raise InputError(
                    f"{self.path} has {len(matches)} columns named '{name}'. Keep one, or select "
                    f"one by its index: {' or '.join(map(str, matches))}."
                )
            if matches:
                return matches[0]
        return None

    def require_column(self, key: str | int, excluded: Collection[int | None] = ()) -> int:
        """Return the index of the column `key`. An integer is always a 0-based index."""
        if _INDEX.fullmatch(str(key)):
            if -self.column_count <= int(key) < self.column_count:
                return int(key) % self.column_count
            raise InputError(
                f"{self.path} has no column '{key}'. An integer is an index, from 0 to "
                f"{self.column_count - 1}."
            )
        if (index := self.find_column(str(key), excluded)) is not None:
            return index
        names = [name for i, name in enumerate(self.names) if i not in excluded]
        hint = suggest_name(str(key), names or map(str, range(self.column_count)))
        raise InputError(f"{self.path} has no column '{key}'. {hint}")

    def require_columns(self, keys: Sequence[str]) -> list[int]:
        """Return each key's column. A name never matches a column that another key names better."""
        exact = {
            key: self.require_column(key)
            for key in keys
            if _INDEX.fullmatch(key) or key in self.names or key in map(strip_unit, self.names)
        }
        for key in keys:
            if key not in exact:
                exact[key] = self.require_column(key, set(exact.values()))
        return [exact[key] for key in keys]

    def is_text_column(self, index: int) -> bool:
        has_number = len(self.tail_values) or any(is_number(row[index]) for row in self.rows)
        return index in self.identifier_columns or not has_number

    def get_column(self, key: str | int) -> NDArray[np.float64]:
        """Return a column of shape (rows,), by name or by 0-based index."""
        index = self.require_column(key)
        cells = zip(self.line_numbers, self.rows, strict=False)
        numbers = [self._parse_cell(row[index], line) for line, row in cells]
        return mask_fill_values(np.concatenate([numbers, self.tail_values[:, index]]))

    def get_columns(self, indices: NDArray[np.int64] | Sequence[int]) -> NDArray[np.float64]:
        """Return shape (rows, *shape of `indices`)."""
        columns = np.column_stack([self.get_column(int(index)) for index in np.ravel(indices)])
        return columns.reshape(len(self), *np.shape(indices))

    def get_text_column(self, key: str | int) -> list[str]:
        index = self.require_column(key)
        tail = [repr(number).removesuffix(".0") for number in self.tail_values[:, index].tolist()]
        return [*(row[index] for row in self.rows), *tail]

    def select_rows(self, conditions: Mapping[str, Sequence[str]]) -> Table:
        """Keep the rows that have, in each column of `conditions`, one of its labels."""
        if not conditions:
            return self
        is_selected = np.ones(len(self), dtype=bool)
        for index, key in zip(self.require_columns(list(conditions)), conditions, strict=True):
            is_selected &= self._match_labels(index, key, conditions[key])
        if not is_selected.any():
            raise InputError(f"No row of {self.path} meets all of the conditions of where.")
        return replace(
            self,
            rows=[row for row, keep in zip(self.rows, is_selected, strict=False) if keep],
            tail_values=self.tail_values[is_selected[len(self.rows) :]],
            line_numbers=np.array(self.line_numbers)[is_selected].tolist(),
            block_indices=None if self.block_indices is None else self.block_indices[is_selected],
        )

    def _match_labels(self, index: int, key: str, labels: Sequence[str]) -> NDArray[np.bool_]:
        cells = self.get_text_column(index)
        for line, cell, row in zip(self.line_numbers, cells, self.rows, strict=False):
            # A spreadsheet's merged cell has its text in the first row only.
            if not cell and any(map(is_number, row)) and any(cells):
                raise InputError(f"{self.path}, line {line}: {key} is empty. Fill it in every row.")
        distinct, selected = list(dict.fromkeys(cells)), set[str]()
        for label in labels:
            matches = {cell for cell in distinct if _is_same_label(cell, label)}
            similar = {c for c in distinct if _normalize_label(c) == _normalize_label(label)}
            # T and t may be two observables, but Energy and energy are one, spelled in two ways.
            if len(label) > 2 and matches and similar - matches:
                raise InputError(
                    f"{self.path} has {key} = {' and '.join(sorted(similar))}. Use one spelling."
                )
            if not (matches := matches or (similar if len(similar) == 1 else set())):
                hint = suggest_name(label, filter(None, distinct[:_MAX_LISTED_LABELS]))
                raise InputError(f"{self.path} has no row where {key} is '{label}'. {hint}")
            selected |= matches
        return np.array([cell in selected for cell in cells])

    def _parse_cell(self, cell: str, line: int) -> float:
        if is_number(cell) and "," not in cell:
            return parse_float(cell)
        if cell.lower() in MISSING_VALUE_TOKENS:
            return math.nan
        if set(cell) == {"*"}:
            raise InputError(f"{self.path}, line {line}: a value overflowed its Fortran format.")
        raise InputError(f"{self.path}, line {line}: '{cell}' is not a number, such as 1234.5.")


def strip_unit(name: str) -> str:
    """Return a column's name without a trailing unit, as in ``T [eV]`` or ``time (s)``."""
    match = _NAME_AND_UNIT.fullmatch(name)
    return match[1] if match else name


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name)).casefold()


def _normalize_label(label: str) -> str:
    return _normalize_name(label).rstrip(".")


def _is_same_label(cell: str, label: str) -> bool:
    try:
        return cell == label or parse_float(cell) == parse_float(label)
    except ValueError:
        return False
