from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fabneso_plus.errors import InputError
from fabneso_plus.io.tables import read_table

EQUIVALENT_TABLES = {
    "clean": "x,y\n0.5,1\n1.5,-2.25\n",
    "windows": "\ufeffx,y\r\n0.5,1\r\n1.5,-2.25\r\n\r\n",
    "old mac": "x,y\r0.5,1\r1.5,-2.25",
    "tabs": "x\ty\n0.5\t1\n1.5\t-2.25\n",
    "continental": "sep=;\nx;y\n0,5;1\n1,5;-2,25\n",
    "titled": "Shot 1234, probe 7\n\nx,y\n0.5,1\n1.5,-2.25\n",
    "titled in a spreadsheet": "Shot 1234,\n,\nx,y\n0.5,1\n,\n1.5,-2.25\n,\n",
    "dated": "Measured,2026\n2026-03-01,\nx,y\n0.5,1\n1.5,-2.25\n",
    "padded upper case": " X , Y \n 0.5 , 1\n\n 1.5 , -2.25 \n",
    "trailing cells": "x,y,,\n0.5,1,,\n1.5,-2.25,,\n",
    "quoted": '"x","y"\n"0.5","1"\n"1.5","\u22122.25"\n',
    "numpy": "# x y\n5.0e-01 1.0e+00\n1.5e+00 -2.25e+00\n",
    "matlab": "% x y\n   5.0000000e-01   1.0000000e+00\n   1.5000000e+00  -2.2500000e+00\n",
    "pandas": ",x,y\n0,0.5,1\n1,1.5,-2.25\n",
    "units and labels": "x,y,probe\n(m),(eV),\n0.5,1,left\n1.5,-2.25,right\n",
}


def parse_table(tmp_path, text, **options):
    path = tmp_path / "table.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_table(path, **options)


@pytest.mark.parametrize("text", EQUIVALENT_TABLES.values(), ids=EQUIVALENT_TABLES)
def test_reads_common_formats(tmp_path, text):
    table = parse_table(tmp_path, text)
    assert (table.get_column("x").tolist(), table.get_column("y").tolist()) == (
        [0.5, 1.5],
        [1, -2.25],
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y\n1,5\n2,5\n", [[1.5], [2.5]]),
        ("1,5\n2,5\n", [[1, 5], [2, 5]]),
        ('y\nNaN\n""\n3\n', [[np.nan], [np.nan], [3]]),
        ("a,b\n,\n1,\n,\nNA,4\n", [[np.nan] * 2, [1, np.nan], [np.nan] * 2, [np.nan, 4]]),
        ("1\n2\nnan\n", [[1], [2], [np.nan]]),
        ("NA\n2\n", [[np.nan], [2]]),
        ("y\n#N/A\n2\n", [[np.nan], [2]]),
        ("Na\n2\n", [[2]]),
        ("time,0.1,0.2\n1,2,3\n4,5,6\n", [[1, 2, 3], [4, 5, 6]]),
        ("a,b\nNA,NA\n,\n1,2\n", [[np.nan] * 2, [np.nan] * 2, [1, 2]]),
        ("nan nan\n1 2\n", [[np.nan] * 2, [1, 2]]),
    ],
)
def test_missing_values_keep_row_indices(tmp_path, text, expected):
    np.testing.assert_array_equal(parse_table(tmp_path, text, positional=True).values, expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y\n1\n\n3\n", "line 3: an empty line"),
        ("x\ty\n1,234\t2\n", "line 2: the comma"),
        ("x,y\n1,2\n3,4,5\n", "line 3: 3 values"),
        ("x,y\n1.2.3,2\n3,4\n5,6\n", "line 2: '1.2.3' is not a number"),
        ("x,y\noops,2\n3,4\n5,6\n", "line 2: 'oops' is not a number"),
        ("x,y\n1,2\n#DIV/0!,4\n5,6\n", "line 3: '#DIV/0!' is not a number"),
        ("#VALUE!,2\n3,4\n5,6\n", "line 1: '#VALUE!' is not a number"),
        ("y\n<0.1\n2\n3\n", "line 2: '<0.1' is not a number"),
        (",\n1,2\n3,4\n", "line 1: empty cells"),
        ("about 1.25,0.5\n1,2\n3,4\n", "line 1: 'about 1.25,0.5' could be a header or a row"),
        ("x,y\n", "no numbers"),
        ("x,y\n1,2\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_ambiguous_table_error_names_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        parse_table(tmp_path, text, positional=True).values  # noqa: B018


# Some larger values are fill values.
numbers = st.floats(-1e36, 1e36)
matrices = st.integers(1, 4).flatmap(
    lambda n: st.lists(st.lists(numbers, min_size=n, max_size=n), min_size=1)
)


@given(matrices, st.sampled_from([",", ";", "\t", " ", ", "]), st.booleans(), st.booleans())
def test_numbers_round_trip(tmp_path_factory, rows, separator, has_header, has_title):
    header = [[f"c{index}" for index in range(len(rows[0]))]] * has_header
    lines = ["My measurements"] * has_title + [
        separator.join(map(str, row)) for row in header + rows
    ]
    assert parse_table(tmp_path_factory.mktemp("t"), "\n".join(lines)).values.tolist() == rows


@given(
    st.sampled_from(list(EQUIVALENT_TABLES.values())),
    st.integers(0, 250),
    st.sampled_from(["", ",", "# note", "NA,1", "1,2,3", "1;2", "1d3,2", "1_0,2", "oops,1", "7,8"]),
    st.sampled_from([{}, {"positional": True}, {"by_step": True}]),
)
def test_fast_path_matches_slow_path(tmp_path_factory, text, index, extra_line, options):
    def read_or_report():
        try:
            table = parse_table(directory, "\n".join(lines), **options)
            return table.names, table.line_numbers, repr(table.get_column("y").tolist())
        except InputError as error:
            return str(error)

    directory, lines = tmp_path_factory.mktemp("t"), text.rstrip().splitlines()
    lines += [lines[-1]] * 200
    lines.insert(index, extra_line)
    fast_result = read_or_report()
    with mock.patch("fabneso_plus.io.tables._HEADER_LINE_COUNT", 1000):
        assert fast_result == read_or_report()


@given(st.text('01.,;\t "#e-x\n', max_size=30), st.booleans())
def test_arbitrary_text_parses_or_raises_input_error(tmp_path_factory, text, positional):
    try:
        table = parse_table(tmp_path_factory.mktemp("t"), text, positional=positional)
        values = table.values
    except InputError as error:
        assert "table.csv" in str(error)  # noqa: PT017
    else:
        assert values.shape == (len(table.line_numbers), table.column_count)


def test_blank_line_below_title_does_not_shift_steps(tmp_path):
    with pytest.raises(InputError, match="line 2: an empty row below 'Shot 1234'"):
        parse_table(tmp_path, "Shot 1234\n\n0.5\n1.5\n", by_step=True)
    named = parse_table(tmp_path, "T (eV)\n\n0.5\n1.5\n", by_step=True)
    np.testing.assert_array_equal(named.get_column(0), [np.nan, 0.5, 1.5])
