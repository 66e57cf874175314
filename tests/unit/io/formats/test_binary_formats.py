"""Files of arrays and workbooks, written by the libraries that users write them with."""

import datetime

import h5py
import numpy as np
import openpyxl
import pytest
import scipy.io
import xarray

from fabneso_plus.errors import InputError, OutputError
from fabneso_plus.io.tables import read_table
from fabneso_plus.solver.readers.values import convert_to_array
from tests.unit.io.formats.test_solver_formats import read_file

TIMES, FIELD = (
    np.array([0.0, 0.5, 2.0]),
    np.array([[280.0, 283.0], [np.nan, 284.5], [281.0, 279.0]]),
)


@pytest.mark.parametrize("engine", ["h5netcdf", "scipy"])
@pytest.mark.parametrize(
    "encoding",
    [
        {"dtype": "int16", "scale_factor": 0.01, "add_offset": 273.15, "_FillValue": -999},
        {"dtype": "float32", "_FillValue": 1e20},
        {"dtype": "float64", "_FillValue": None, "missing_value": -9999.0},
    ],
)
def test_netcdf_follows_cf_attributes(tmp_path, engine, encoding):
    dataset = xarray.Dataset({"T": (("time", "probe"), FIELD)}, {"time": TIMES})
    dataset.to_netcdf(tmp_path / "out.nc", engine=engine, encoding={"T": encoding})
    output = read_file(tmp_path, "out.nc", dataset="T")
    np.testing.assert_allclose(output.values, FIELD)
    np.testing.assert_array_equal(output.coordinate, TIMES)
    table = read_table(tmp_path / "out.nc", anchor="T")
    np.testing.assert_allclose(table.get_columns(table.column_groups["T"]), FIELD)
    np.testing.assert_array_equal(table.get_column("time"), TIMES)


@pytest.mark.parametrize("engine", ["h5netcdf", "scipy"])
def test_netcdf_valid_range_and_default_fill_are_missing(tmp_path, engine):
    variables = {
        "a": ("x", [1.0, 50.0, 2.0], {"valid_range": [0.0, 10.0]}),
        "b": ("x", [1.0, 9.969209968386869e36, 2.0]),
    }
    xarray.Dataset(variables).to_netcdf(tmp_path / "out.nc", engine=engine)
    for name in variables:
        output = read_file(tmp_path, "out.nc", variable=name)
        np.testing.assert_array_equal(output.values, [1, np.nan, 2])
        assert output.coordinate is None


def test_numpy_and_matlab_files(tmp_path):
    np.save(tmp_path / "out.npy", FIELD)
    np.savez_compressed(tmp_path / "out.npz", T=FIELD, t=TIMES)
    scipy.io.savemat(tmp_path / "out.mat", {"result": {"T": FIELD}, "t": TIMES})
    with h5py.File(tmp_path / "new.mat", "w", userblock_size=512) as file:
        file["T"], file["t"] = FIELD.T, TIMES[:, None]
        file["T"].attrs["MATLAB_class"] = file["t"].attrs["MATLAB_class"] = "double"
    np.testing.assert_array_equal(read_file(tmp_path, "out.npy").values, FIELD)
    np.testing.assert_array_equal(read_file(tmp_path, "out.npy", column="1").values, FIELD[:, 1])
    for file, name in {"out.npz": "T", "out.mat": "result/T", "new.mat": "T"}.items():
        output = read_file(tmp_path, file, dataset=name, coordinate="t")
        np.testing.assert_array_equal(output.values, FIELD)
        np.testing.assert_array_equal(output.coordinate, TIMES)
    with pytest.raises(OutputError, match="several arrays"):
        read_file(tmp_path, "out.npz")


def test_pickled_array_is_refused(tmp_path):
    np.save(tmp_path / "out.npy", np.array([{}], dtype=object))
    with pytest.raises(OutputError, match="allow_pickle"):
        read_file(tmp_path, "out.npy")


def test_masked_array_has_missing_values():
    np.testing.assert_array_equal(convert_to_array(np.ma.masked_less([1, -9], 0)), [1, np.nan])


def test_workbook_is_read_like_text(tmp_path):
    workbook, path = openpyxl.Workbook(), tmp_path / "data.xlsx"
    workbook.active.append(["=1+1"])
    sheet = workbook.create_sheet("shot 7")
    date = datetime.date(2024, 3, 1)
    for row in (["Shot 7"], [], ["date", "T [eV]"], [date, 1 / 3], [date], [], [date, 2]):
        sheet.append(row)
    workbook.save(path)
    table = read_table(path)
    np.testing.assert_array_equal(table.get_column("T"), [1 / 3, np.nan, 2])
    assert len(read_table(path, by_step=True)) == 4
    assert table.get_text_column("date")[0].startswith("2024-03-01")
    with pytest.raises(InputError, match="no stored result"):
        read_table(path, sheet="Sheet")
    with pytest.raises(InputError, match="Did you mean 'shot 7'"):
        read_table(path, sheet="shot7")
