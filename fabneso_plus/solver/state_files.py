"""The files through which an executable receives a state and returns the next one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from numpy.typing import NDArray

from fabneso_plus.errors import InputError, OutputError
from fabneso_plus.io.arrays import read_array, write_array


class StateFiles(Protocol):
    """`input` and `output` are relative to the run directory. A state has shape (state_size,)."""

    @property
    def input(self) -> str: ...

    @property
    def output(self) -> str: ...

    def write(self, path: Path, state: NDArray, step: int) -> None: ...

    def read(self, path: Path) -> NDArray:
        """Return the state, or raise `OutputError`."""


@dataclass(frozen=True)
class PlainStateFiles:
    """State files in the formats of `io.arrays`."""

    input: str
    output: str
    dataset: str

    def write(self, path: Path, state: NDArray, step: int) -> None:
        write_array(path, state, self.dataset)

    def read(self, path: Path) -> NDArray:
        try:
            return read_array(path, self.dataset).ravel()
        except InputError as error:
            raise OutputError(str(error).replace(f"{path.parent}/", "")) from None
