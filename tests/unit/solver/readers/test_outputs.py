import h5py
import numpy as np
import pytest

from fabneso_plus.config.model import OutputSpec
from fabneso_plus.errors import OutputError
from fabneso_plus.solver.readers.outputs import read_output
from fabneso_plus.solver.readers.tools import FieldConvertSpec

HISTORY = """\
# History data for variables (:u,v,) at points:
#      0 0.1 0.5 0
#      1 0.3 0.5 0
0.0 1 10
0.0 2 20
0.5 3 30
0.5 4 40
"""


def read_specs(directory, *alternatives, **settings):
    return read_output(
        directory,
        [OutputSpec(**spec) for spec in alternatives or [settings]],
        FieldConvertSpec((), (), None),
    )


@pytest.fixture
def step_directory(tmp_path):
    with h5py.File(tmp_path / "line.h5part", "w") as file:
        for step in (0, 20, 100):
            file[f"Step#{step}/INDEX_0"] = [2, 0, 1]
            file[f"Step#{step}/INDEX_1"] = [0, 0, 0]
            file[f"Step#{step}/x"] = [0.9, 0.1, 0.5]
            file[f"Step#{step}/field"] = np.array([3.0, 1.0, 2.0]) + step
            file[f"step_data/{step}/E"] = [step / 2]
    return tmp_path


def test_last_step_is_numeric_maximum_with_sorted_rows(step_directory):
    output = read_specs(
        step_directory, file="line.h5part", dataset="Step#{last}/field", coordinate="Step#{last}/x"
    )
    assert (output.values.tolist(), output.coordinate.tolist()) == (
        [101, 102, 103],
        [0.1, 0.5, 0.9],
    )
    assert output.end == 100


def test_series_is_in_numeric_order_and_indexable(step_directory):
    output = read_specs(step_directory, file="line.h5part", dataset="/step_data/{step}/E")
    assert (output.values.tolist(), output.coordinate.tolist()) == ([0, 10, 50], [0, 20, 100])
    assert read_specs(step_directory, file="line.h5part", dataset="step_data/{step}/E", index=-1)[
        ::2
    ] == (50, (20, 100))


@pytest.mark.parametrize(
    ("text", "settings", "expected"),
    [
        ("step,E,W\n0,1,2\n5,3,4\n", {"file": "a.csv", "column": "w"}, [2, 4]),
        ("Time u_L2\n0 1e-3\n1 2e-3\n", {"file": "a.err", "column": "u_L2"}, [1e-3, 2e-3]),
        ("# Time, Energy\n0 5\n1 6\n", {"file": "a.mdl", "column": "Energy"}, [5, 6]),
        ("1.5\n", {"file": "a.txt"}, 1.5),
        ("1 2\n3 4\n", {"file": "a.txt"}, [[1, 2], [3, 4]]),
        ('{"a": {"b": [1, 2]}, "y": 3}', {"file": "a.json", "key": "a.b"}, [1, 2]),
        ("error : 6.1D-07\n", {"file": "stdout", "pattern": r"error : (\S+)"}, 6.1e-7),
        (HISTORY, {"file": "a.his", "variable": "v"}, [[10, 20], [30, 40]]),
    ],
)
def test_text_outputs(tmp_path, text, settings, expected):
    (tmp_path / settings["file"]).write_text(text)
    assert read_specs(tmp_path, {"file": "absent.txt"}, settings).values.tolist() == expected


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("step,E,W\n0,1,2\n5,3", {"file": "a.csv", "column": "E"}, "line 3"),
        (HISTORY[:-2], {"file": "a.his", "variable": "v"}, "truncated"),
        (HISTORY, {"file": "a.his", "variable": "u", "length": 3}, "2 values, not the 3"),
        (HISTORY, {"file": "a.his", "variable": "p"}, "no variable 'p'"),
        ('{"y": 3', {"file": "a.json", "key": "y"}, "corrupt"),
        ("\x89HDF", {"file": "a.h5", "dataset": "y"}, "corrupt"),
        ("", {"file": "a.txt"}, "no numbers"),
        ("done", {"file": "stdout", "pattern": r"error (\S+)"}, "nothing in stdout matches"),
    ],
)
def test_corrupt_output_reports_reason(tmp_path, text, settings, message):
    (tmp_path / settings["file"]).write_text(text)
    with pytest.raises(OutputError, match=message):
        read_specs(tmp_path, **settings)
