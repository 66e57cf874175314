import pytest

from fabneso_plus.config.observations import ObservationSpec
from fabneso_plus.errors import InputError
from fabneso_plus.io.tables import read_table
from fabneso_plus.workflows.assimilation.row_steps import find_step_columns, locate_rows


def locate_steps(directory, name, cells, settings):
    path = directory / "data.csv"
    path.write_text(f"T,{name}\n" + "".join(f"1.5,{cell}\n" for cell in cells.split(",")) + ",\n")
    table = read_table(path, by_step=True)
    (column,) = find_step_columns(table, 1)
    return locate_rows(table, column, ObservationSpec(**settings), 1).tolist()[:-1]


@pytest.mark.parametrize(
    ("name", "cells", "settings", "expected"),
    [
        ("step", "5,6,9", {}, [5, 6, 9]),
        ("step", "100,300", {"time_step": 100}, [1, 3]),
        ("t", "0.33,0.67,1.33", {}, [1, 2, 4]),
        ("time", "0,0.5,1", {}, [1, 2, 3]),
        ("Time [s]", "0.5,0.8", {"time_step": 0.1}, [5, 8]),
        ("time", "2001,2002,2004", {"start_time": 2000}, [1, 2, 4]),
        ("date", "2024-02-27,2024-02-28,2024-03-01", {}, [1, 2, 4]),
        ("date", "2024/02/28,29.02.2024,2 Mar 2024", {}, [1, 2, 4]),
        ("date", "2024-01-31,2024-02-29,2024-04-30", {}, [1, 2, 4]),
        ("date", "2023-12,2024-01,2024-03", {"start_time": "2023-10"}, [2, 3, 5]),
        (
            "time",
            "2024-03-01 12:00,2024-03-02T01:00+01:00",
            {"start_time": "2024-03-01", "time_step": "6h"},
            [2, 4],
        ),
    ],
)
def test_column_locates_rows(tmp_path, name, cells, settings, expected):
    assert locate_steps(tmp_path, name, cells, settings) == expected


@pytest.mark.parametrize(
    ("name", "cells", "settings", "message"),
    [
        ("step", "0,1,2", {}, "Step 0 is the initial state"),
        ("step", "1,3,2", {}, "line 4: step must increase"),
        ("time", "5,6,7", {}, "step 1 or step 5"),
        ("time", "1,2.5", {"time_step": 1}, "line 3: time is not evenly spaced"),
        ("date", "01/02/2024,02/02/2024", {}, "line 2: '01/02/2024' is not an ISO date"),
        ("date", "2024-03-01,2024-03-02", {"time_step": 1}, "needs a unit"),
    ],
)
def test_ambiguous_column_is_refused(tmp_path, name, cells, settings, message):
    with pytest.raises(InputError, match=message):
        locate_steps(tmp_path, name, cells, settings)
