"""Choose the reader of a text format by the signature at the start of a file."""

import re
from collections.abc import Callable
from pathlib import Path

from fabneso_plus.io.formats import dakota, gromacs, lammps, nektar, nist, openfoam, tecplot
from fabneso_plus.io.table import Table

type TableReader = Callable[[Path], Table]

# The first signature that matches decides. Each is a regular expression in multi-line mode.
_READERS: dict[str, TableReader] = {
    nektar.HISTORY_SIGNATURE: nektar.read_history_points,
    nektar.ELECTROGRAM_SIGNATURE: nektar.read_electrogram,
    nektar.ENERGY_1D_SIGNATURE: nektar.read_energy_1d,
    nektar.SERIES_SIGNATURE: nektar.read_series,
    openfoam.PROBES_SIGNATURE: openfoam.read_probes,
    lammps.AVERAGE_SIGNATURE: lammps.read_averages,
    lammps.DUMP_SIGNATURE: lammps.read_dump,
    dakota.SIGNATURE: dakota.read_tabular,
    nist.SIGNATURE: nist.read_reference_dataset,
    tecplot.SIGNATURE: tecplot.read_tecplot,
    gromacs.SIGNATURE: gromacs.read_xvg,
    openfoam.SERIES_SIGNATURE: openfoam.read_series,
    lammps.LOG_SIGNATURE: lammps.read_log,
}


def find_table_reader(head: bytes) -> TableReader | None:
    """Return the reader of the format whose first bytes are `head`, if there is one."""
    text = re.sub(r"\r\n?", "\n", head.decode("utf-8-sig", errors="replace"))
    matches = (_READERS[pattern] for pattern in _READERS if re.search(pattern, text, re.MULTILINE))
    return next(matches, None)
