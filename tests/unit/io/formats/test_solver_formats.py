"""Outputs in the files of real solvers, against the numbers that those files show."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import pytest

from fabneso_plus.config.model import OutputSpec
from fabneso_plus.errors import OutputError
from fabneso_plus.solver.readers.outputs import read_output
from fabneso_plus.solver.readers.tools import FieldConvertSpec

DATA_DIRECTORY = Path(__file__).with_name("data")
TIMES, FOAM_TIMES, STEPS = [0, 0.01, 0.02], [0.005, 0.01, 0.015], [0, 10, 20, 30, 40]
# The file, its settings, and the expected shape, last value and coordinate.
NEKTAR_CASES = [
    ("fourier.eny", {"column": "Kinetic energy"}, (3,), 0.257385739103, TIMES),
    ("fourier.mdl", {"column": "Energy", "coordinate": "Time"}, (3, 2), 0.00219844, TIMES),
    ("fourier.mdl", {"column": "Energy", "where": {"Fourier Mode": 0}}, (3,), 0.256287, TIMES),
    ("plain.mdl", {"column": "Energy"}, (3,), 0.31010669, TIMES),
    ("fourier.avg", {"column": "u"}, (3,), 0.65219400534, TIMES),
    ("fourier.err", {"column": "u_Linf"}, (3,), 0.9823063, TIMES),
    ("fourier.his", {"variable": "u"}, (3, 2), 0.800585536229, TIMES),
    ("plain.fce", {"column": "F1-total"}, (3,), 0.41788247, TIMES),
    ("planes.fce", {"column": "F1-total", "where": {"Plane": 2}}, (3,), 0.34467365, TIMES),
    ("planes.fce", {"column": "F1-total", "where": {"Plane": "average"}}, (3,), 0.37989315, TIMES),
    ("adr.int", {"column": "C[1]_u_integral"}, (3,), 2.3643172e-07, [0, 0.25, 0.5]),
    ("line.eny", {}, (2, 6), -0.0708186, [0.01, 0.02]),
    ("line.dat", {"column": "u", "coordinate": "x"}, (3,), 0.673826, [0.1, 0.3, 0.5]),
    ("field.dat", {"column": "y"}, (32,), 1, None),
]
LAMMPS_CASES = [
    ("log.lammps", {"column": "Temp"}, (4,), 0.85943735, STEPS[:4]),
    ("multi.log", {"column": "TotEng"}, (2,), -3.6976, [30, 40]),
    ("scalar.txt", {"column": "c_msd[4]"}, (5,), 0.0654984, STEPS),
    ("msd.txt", {"column": "c_msd"}, (5, 4), 0.0654984, STEPS),
    ("msd.txt", {"column": "1", "where": {"Row": 1}}, (5,), 0.0201827, STEPS),
    ("chunk.txt", {"column": "vx"}, (5, 2), -0.0427223, STEPS),
    ("rdf.txt", {"column": "2", "coordinate": "1", "block": -1}, (3,), 0.858388, [1 / 3, 1, 5 / 3]),
    ("histo.txt", {"column": "Coord"}, (5, 3), 0.666667, STEPS),
    ("corr.txt", {"column": "TimeDelta"}, (5, 2), 5, STEPS),
    ("atoms.dump", {"column": "id"}, (2, 32), 32, [0, 40]),
]
OPENFOAM_SERIES = [
    ("probes/0/p", {"column": "1", "coordinate": "0"}, (3,), -0.0776325),
    ("probes/0/p", {"column": "probe_1", "coordinate": "Time"}, (3,), 0.571732),
    ("probes/0/p", {"drop_missing": True}, (3, 2), 0.571732),
    ("probes/0/U", {"column": "probe_1_y"}, (3,), -0.0443528),
    ("probes/0/U", {"column": "probe_0"}, (3, 3), 0),
    ("probes/0/U", {}, (3, 3, 3), np.nan),
    ("forces/0/force.dat", {"column": "total_x"}, (3,), -5.503361e-04),
    ("coeffs/0/coefficient.dat", {"column": "Cd"}, (3,), -1.100672e-03),
    ("avg/0/volFieldValue.dat", {"column": "volAverage(U)_y"}, (3,), 3.312365e-05),
    ("info/0/solverInfo.dat", {"column": "p_iters"}, (3,), 6),
    ("minmax/0/fieldMinMax.dat", {"column": "max", "where": {"field": "mag(U)"}}, (3,), 1),
]
OPENFOAM_CASES = [
    *((f"postProcessing/{file}", *rest, FOAM_TIMES) for file, *rest in OPENFOAM_SERIES),
    ("{last}/p", {}, (12,), 0.571732, None),
    ("{step}/p", {}, (2, 12), 0.571732, [0.01, 0.015]),
    ("{last}/U", {"column": "x"}, (12,), 0.0980057, None),
    ("{last}/U_binary", {"column": "y"}, (12,), -0.0443528, None),
    ("{last}/U", {"where": {"patch": "lid"}, "column": "x"}, (4,), 1, None),
    ("0/p", {}, (12,), 0, None),
]


def read_file(directory, file, **settings):
    spec = OutputSpec(file=file, **settings)
    return read_output(directory, [spec], FieldConvertSpec((), (), None))


def read_text(directory, text, **settings):
    (directory / "out").write_text(text)
    return read_file(directory, "out", **settings)


def copy_files(program, directory):
    source = DATA_DIRECTORY / program
    shutil.copytree(source, directory, copy_function=shutil.copyfile, dirs_exist_ok=True)


@pytest.mark.parametrize(
    ("program", "file", "settings", "shape", "last_value", "coordinate"),
    [
        *(("nektar", *case) for case in NEKTAR_CASES),
        *(("lammps", *case) for case in LAMMPS_CASES),
        *(("openfoam", *case) for case in OPENFOAM_CASES),
    ],
)
def test_reads_real_file(tmp_path, program, file, settings, shape, last_value, coordinate):
    copy_files(program, tmp_path)
    output = read_file(tmp_path, file, **settings)
    assert output.values.shape == shape
    assert output.values.flat[-1] == pytest.approx(last_value, rel=1e-5, nan_ok=True)
    assert output.coordinate == (coordinate and pytest.approx(coordinate, rel=1e-5))


@pytest.mark.parametrize(
    ("program", "file", "byte_count", "settings"),
    [
        ("nektar", "fourier.mdl", 34, {"column": "Energy"}),
        ("nektar", "field.dat", 300, {"column": "u"}),
        ("lammps", "msd.txt", 12, {"column": "c_msd"}),
        ("lammps", "multi.log", 1300, {"column": "Temp"}),
        ("openfoam", "0.015/U", 400, {}),
        ("openfoam", "0.015/U_binary", 400, {}),
        ("openfoam", "postProcessing/forces/0/force.dat", 30, {"column": "1"}),
    ],
)
def test_truncated_file_fails_run(tmp_path, program, file, byte_count, settings):
    (tmp_path / "out").write_bytes((DATA_DIRECTORY / program / file).read_bytes()[:-byte_count])
    with pytest.raises(OutputError, match=r"truncated|need 96"):
        read_file(tmp_path, "out", **settings)


XVG = '# gmx\n@ xaxis  label "Time (ps)"\n@ s0 legend "Potential"\n@ s1 legend "Kinetic En."\n'
TECPLOT = 'TITLE = "zone 1"\nVARIABLES = "x [m]"\n"T"\n'
NIST = "NIST/ITL StRD\nData (lines 6 to 7)\nData: 1 Response\n b1 = 500 250\nData:  y  x\n"
YAML_LOG = (
    "LAMMPS (2 Aug 2023)\nPer MPI rank memory allocation\n---\nkeywords: ['Step', 'Temp', ]\n"
)


@pytest.mark.parametrize(
    ("text", "settings", "expected"),
    [
        (f"{XVG}0 -5 2\n1 -6 3\n", {"column": "Kinetic En.", "coordinate": "time"}, [2, 3]),
        (f"{TECPLOT}ZONE I=3, DATAPACKING=BLOCK\n0 1 2\n2*5 7\n", {"column": "T"}, [5, 5, 7]),
        (f"{TECPLOT}0, 5\n1, 6\n", {"column": "x"}, [0, 1]),
        (
            f"{TECPLOT}ZONE I=2 SOLUTIONTIME=1\n0 5\n1 6\nZONE I=2 SOLUTIONTIME=2\n0 7\n1 8\n",
            {"column": "T"},
            [[5, 6], [7, 8]],
        ),
        (f"{NIST}10.07E0 77.6E0\n14.73E0 114.9E0\n", {"column": "y"}, [10.07, 14.73]),
        ("%eval_id interface x f\n1 NO_ID 0.5 2\n2 NO_ID 0.25 3\n", {"column": "f"}, [2, 3]),
        (
            "# Time forces(pressure viscous)\n1\t((4 1 0) (2 0 0))\n2\t((3 1 0) (5 0 0))\n",
            {"column": "forces_viscous_x"},
            [2, 5],
        ),
        ("# Electrogram data for variables (:u,) at points:\n0 1 2\n1 3 4\n", {}, [[1, 2], [3, 4]]),
        (
            f"{YAML_LOG}data:\n  - [0, 1.5, ]\nWARNING: x\n  - [5, 1.25, ]\n...\nLoop time of 1\n",
            {"column": "Temp"},
            [1.5, 1.25],
        ),
        (" 1.0  2.5D+00\n 2.0  1.469821-104\n", {"column": "1"}, [2.5, 1.469821e-104]),
        (" 0.1E+01-0.2E+01\n 0.3E+01-0.4E+01\n", {"column": "1"}, [-2, -4]),
        (" 2*0.5 1.0\n 1.0 2*3.0\n", {}, [[0.5, 0.5, 1], [1, 3, 3]]),
        ("time,upper,lower\ns,C,C\n0,20,15\n1,40,16\n", {"column": "upper"}, [20, 40]),
        ("t [s]  T [K]\n0 20\n1 40\n", {"column": "T", "coordinate": "t"}, [20, 40]),
        ("# time  density\n# s  kg/m^3\n0 20\n1 40\n", {"column": "density"}, [20, 40]),
        ("time,0,1\n0.5,2,7\n1.5,4,8\n", {"column": "1"}, [2, 4]),
    ],
)
def test_reads_text_format(tmp_path, text, settings, expected):
    assert read_text(tmp_path, text, **settings).values.tolist() == expected


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("t,temperature\n0,5\n1,6\n", {"column": "T", "coordinate": "t"}, "no column 'T'"),
        ("1.0 *****\n2.0 3.0\n3.0 4.0\n", {"column": "1"}, "line 1: a value overflowed"),
        ("1.0 oops\n2.0 3.0\n3.0 4.0\n", {"column": "1"}, "could be a header or a row"),
        ("# t a\n0 1\n# t b\n0 2\n", {"column": "a"}, "line 3.*other columns"),
        (f"{XVG}0 1 2\n&\n0 3 4\n", {"column": "1"}, "second data set"),
        (f"{TECPLOT}ZONE N=2 VARLOCATION=([2]=CELLCENTERED)\n0 1 2\n", {}, "CELLCENTERED"),
        (f"{NIST}1 2\n", {"column": "y"}, "declares 2 rows"),
        ("a,b\n1,2\n", {"column": "2"}, "index, from 0 to 1"),
    ],
)
def test_ambiguous_text_is_refused(tmp_path, text, settings, message):
    with pytest.raises(OutputError, match=message):
        read_text(tmp_path, text, **settings)


def test_restarted_series_are_joined(tmp_path):
    for start, rows in {"0": "0.5 1\n1 2\n1.5 3\n", "0.5": "1 20\n1.5 30\n2 40\n"}.items():
        (tmp_path / start).mkdir()
        (tmp_path / start / "p").write_text(f"# Probe 0 (0 0 0)\n{rows}")
    output = read_file(tmp_path, "{all}/p", column="probe_0")
    assert output.values.tolist() == [1, 20, 30, 40]
    assert output.coordinate.tolist() == [0.5, 1, 1.5, 2]


def test_compressed_file_is_read(tmp_path):
    content = (DATA_DIRECTORY / "openfoam/0.015/p").read_bytes()
    (tmp_path / "p.gz").write_bytes(gzip.compress(content))
    assert read_file(tmp_path, "p.gz").values[-1] == 0.571732


def test_sentinels_are_missing(tmp_path):
    text = "t,y\n0,1\n1,-999\n2,9.96921e36\n3,4\n"
    settings = {"column": "y", "coordinate": "t", "missing": -999}
    assert np.isnan(read_text(tmp_path, text, **settings).values).tolist() == [0, 1, 1, 0]
    output = read_text(tmp_path, text, drop_missing=True, **settings)
    assert (output.values.tolist(), output.coordinate.tolist()) == ([1, 4], [0, 3])
