"""A stored campaign's files as pandas and xarray objects."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas
    import xarray


def read_run_frame(campaign_directory: Path) -> pandas.DataFrame:
    """Return runs.csv, indexed by run: status, parameters and scalar outputs."""
    import pandas

    path = campaign_directory / "runs.csv"
    return pandas.read_csv(path, index_col="run", dtype={"run": str}, float_precision="round_trip")


def read_datatree(campaign_directory: Path, task_directory: Path | None = None) -> xarray.DataTree:
    """Return results.h5, with a further node for each netCDF and CSV file of a task."""
    import pandas
    import xarray

    def load_tree(path: Path) -> Any:
        # Loading closes the file, which a later task of this process may replace.
        return xarray.load_datatree(path, engine="h5netcdf", phony_dims="sort")

    tree = load_tree(campaign_directory / "results.h5")
    nodes = {"runs": tree}
    for path in sorted(task_directory.glob("*.csv")) if task_directory else ():
        nodes[path.stem] = xarray.DataTree(
            pandas.read_csv(path).rename_axis("row").rename(columns=_escape_name).to_xarray()
        )
    for path in sorted(task_directory.glob("*.nc")) if task_directory else ():
        nodes[path.stem] = load_tree(path)
    return xarray.DataTree.from_dict(nodes) if task_directory else tree


def _escape_name(name: str) -> str:
    return name.replace("/", "\N{DIVISION SLASH}")
