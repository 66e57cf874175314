import numpy as np
import pytest

from fabneso_plus.config.model import load_config
from fabneso_plus.errors import InputError
from fabneso_plus.uq.core.observations import ObservedOutput
from fabneso_plus.workflows.interpolating_simulator import interpolate_output
from fabneso_plus.workflows.observations import read_observations

FILES = {
    "case/one.txt": "1\nNaN\n3\n",
    "case/wide.csv": "t,y,z,error\n0,1,4,0.1\n1,,5,0.2\n3,3,6,0.3\n",
    "case/covariance.txt": "4 1 0\n1 1 0\n0 0 9\n",
    "case/singular.txt": "1 1 0\n1 1 0\n0 0 1\n",
}


def read_entry(workspace, entry, outputs=None):
    workspace.write_files(FILES | {"case/config.yml": f"observations:\n  y: {entry}\n"})
    return read_observations(load_config("case"), outputs)


@pytest.mark.parametrize(
    ("entry", "values", "variances"),
    [
        ("{value: 1.5, noise_std: 2}", [1.5], [4]),
        ("{value: [1, null, 2*2], noise_std: [1, 2, 3]}", [1, 4], [1, 9]),
        ("{file: one.txt, noise_std: 0.5}", [1, 3], [0.25, 0.25]),
        ("{file: wide.csv, noise_std: error, coordinate: t}", [1, 3], [0.01, 0.09]),
        ("{file: wide.csv, column: z, noise_covariance: covariance.txt}", [4, 5, 6], [4, 1, 9]),
        (
            "{file: wide.csv, column: [y, z], noise_std: [1, 2, 3]}",
            [1, 4, 5, 3, 6],
            [1, 1, 4, 9, 9],
        ),
        ("{interval: [1, 2]}", [1.5], [0]),
    ],
)
def test_values_align_with_noise(workspace, entry, values, variances):
    observations = read_entry(workspace, entry)
    np.testing.assert_allclose(observations.values, values)
    np.testing.assert_allclose(observations.noise_variance, variances)


def test_noise_is_correlated_along_coordinate(workspace):
    entry = "{file: wide.csv, coordinate: t, noise_std: 0:1, noise_correlation_length: 2}"
    (observed,) = read_entry(workspace, entry)
    assert observed.correlation[0, 2] == pytest.approx(np.exp(-1.5))
    assert observed.noise_std.bounds == (0, 1)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("{noise_std: 1}", "give a file, a value or an interval"),
        ("{value: 1, noise_sd: 1}", "Did you mean 'noise_std'"),
        ("{value: 1, noise_std: -1}", "not negative"),
        ("{value: [1, 2], noise_std: [1, 2, 3]}", "3 entries for 2 values"),
        ("{value: 1, noise_std: 'normal:0:1'}", "positive reals"),
        ("{value: [nan, nan]}", "every value is missing"),
        ("{file: covariance.txt}", "none is named 'y'"),
        ("{file: wide.csv, noise_std: eror}", "Did you mean 'error'"),
        ("{file: absent.csv}", "does not exist"),
        ("{file: wide.csv, column: z, coordinate: y}", "number 2 has no finite coordinate"),
        ("{file: one.txt, noise_covariance: singular.txt}", "not positive definite"),
    ],
)
def test_invalid_entry_is_rejected(workspace, entry, message):
    with pytest.raises(InputError, match=message):
        read_entry(workspace, entry)


def test_unknown_output_is_rejected(workspace):
    with pytest.raises(InputError, match="no such output"):
        read_entry(workspace, "{value: 1}", outputs=["z"])


def test_interpolation_sorts_grid_and_never_extrapolates():
    observed = ObservedOutput("y", [0, 0], coordinates=np.array([1.5, 0.25]))
    grid = np.array([2.0, 0.0, 1.0])
    np.testing.assert_allclose(interpolate_output(observed, grid, grid**2), [2.5, 0.25])
    with pytest.raises(InputError, match="only from 0 to 1"):
        interpolate_output(observed, grid / 2, grid)


LONG_TABLE = """\
observable\tshot\ttime [s]\tvalue
energy\t1\t0\t10
density\t1\t0\t7
energy\t1\t2\t-20
energy\t2\t2\t99
energy\t1\t3\t-999
"""


def read_table_entry(workspace, text, entry, outputs="{}"):
    config = f"outputs: {outputs}\nobservations: {{T: {{file: data.csv, {entry}}}}}"
    workspace.write_files({"case/data.csv": text, "case/config.yml": config})
    return read_observations(load_config("case"), None)


@pytest.mark.parametrize(("noise", "stds"), [("5%", [0.5, 1]), ("5 % + 0.25", [0.75, 1.25])])
def test_long_table_with_relative_noise(workspace, noise, stds):
    entry = "where: {observable: energy, shot: 1.0}, coordinate: time, missing: -999"
    observations = read_table_entry(workspace, LONG_TABLE, f"{entry}, noise_std: {noise}")
    np.testing.assert_array_equal(observations.values, [10, -20])
    np.testing.assert_allclose(observations.noise_variance, np.square(stds))
    np.testing.assert_array_equal(observations.observed_outputs[0].coordinates, [0, 2, 3])


@pytest.mark.parametrize(
    "text", ["t,temperature\n1,3\n2,6\n", "T,t\n3,1\n6,2\n", "t (s),T (K)\n1,3\n2,6\n"]
)
def test_output_name_never_matches_coordinate_column(workspace, text):
    assert read_table_entry(workspace, text, "coordinate: t").values.tolist() == [3, 6]


@pytest.mark.parametrize(
    ("text", "entry", "outputs", "message"),
    [
        (LONG_TABLE, "where: {observable: enrgy}", "{}", "Did you mean 'energy'"),
        (LONG_TABLE, "where: {observable: density, shot: 2}", "{}", "meets all"),
        ("k,T\nion,1\nIon.,2\n", "where: {k: ion}", "{}", "Use one spelling"),
        ("k,T\nion,1\n,2\n", "where: {k: ion}", "{}", "line 3: k is empty"),
        ("t,temperature\n1,3\n2,6\n", "noise_std: 1", "{}", "none is named 'T'"),
        ("T,time\n3,1\n6,2\n", "coordinate: t", "{}", "no column 't'"),
        ("T\n3\n0\n", "noise_std: 5%", "{}", "value number 2 has no noise"),
        ("T\n3\n", "time_step: 1", "{}", "only to a config with a state_space"),
        ("t,T\n1,3\n", "coordinate: t", "{T: {file: a.csv, column: T}}", "none to interpolate"),
        ("T\n1\n2\n", "noise_std: 1", "{T: {file: a.csv, length: 3}}", "has 3 rows"),
        (
            "x,T\n150,3\n",
            "coordinate: x",
            "{T: {file: a.fld, variable: u, line: [9, 0, 0, 2, 0]}}",
            "only from 0 to 2",
        ),
    ],
)
def test_error_is_found_before_any_run(workspace, text, entry, outputs, message):
    with pytest.raises(InputError, match=message):
        read_table_entry(workspace, text, entry, outputs)
