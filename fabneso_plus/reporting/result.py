"""A finished task's result, as read back from its campaign directory."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fabneso_plus.errors import suggest_name
from fabneso_plus.io.files import SHIPPED_DIRECTORY, read_json, write_json
from fabneso_plus.reporting.datasets import read_datatree, read_run_frame
from fabneso_plus.reporting.summary_file import SUMMARY_FILE, read_summary
from fabneso_plus.reporting.tables import format_cell

if TYPE_CHECKING:
    import matplotlib.figure
    import pandas
    import xarray

OUTCOME_FILE = "outcome.json"
_MAX_PRINTED_ROWS = 25
_MAX_DISPLAYED_FIGURES = 4
_BAR_WIDTH = 16
# Piped output has no line width, so tables are printed unwrapped.
_PIPED_WIDTH = 10_000


@dataclass(frozen=True)
class Message:
    """The result of a task whose only output is text."""

    text: str
    exit_status: int = 0

    def show(self) -> None:
        print(self.text)


@dataclass(frozen=True)
class Result:
    """A task's files. ``result["outputs"]`` is short for ``result.summary["outputs"]``.

    Attributes:
        campaign: The campaign directory, with runs.csv, results.h5 and report.html.
        pending: The message of a dry run or a submitted job, which has no result yet.
    """

    campaign: Path
    task: str
    pending: str | None = None

    @property
    def folder(self) -> Path:
        """The task's own directory, with summary.json, its arrays, tables and plots."""
        return self.campaign / self.task

    @property
    def report(self) -> Path:
        return self.campaign / "report.html"

    @cached_property
    def summary(self) -> dict[str, Any]:
        if self.pending:
            raise LookupError(f"There is no summary yet. {self.pending}")
        return read_summary(self.folder)

    def __getitem__(self, key: str) -> Any:
        return self.summary[key]

    @cached_property
    def _outcome(self) -> dict[str, Any]:
        return read_json(self.folder / OUTCOME_FILE)

    @property
    def sound(self) -> bool:
        return not self.pending and self._outcome["sound"]

    @property
    def verdict(self) -> str:
        return self.pending or self._outcome["verdict"]

    @property
    def exit_status(self) -> int:
        return 0 if self.pending or self.sound else 1

    @cached_property
    def figures(self) -> dict[str, matplotlib.figure.Figure]:
        """The task's figures by name, redrawn from their stored data."""
        from fabneso_plus.reporting.plots import load_figures

        if self.pending:
            raise LookupError(f"There are no figures yet. {self.pending}")
        return load_figures(self.folder, [figure["file"] for figure in self._outcome["figures"]])

    def to_dataframe(self, name: str | None = None) -> pandas.DataFrame:
        """Return a row for each of the campaign's runs, or the task's table `name`.csv."""
        import pandas

        if name is None:
            return read_run_frame(self.campaign)
        if name not in (names := sorted(path.stem for path in self.folder.glob("*.csv"))):
            raise KeyError(f"{self.task} wrote no table '{name}'. {suggest_name(name, names)}")
        return pandas.read_csv(self.folder / f"{name}.csv", float_precision="round_trip")

    def to_datatree(self) -> xarray.DataTree:
        """Return the group `runs`, and a group for each of the task's tables and netCDF files."""
        return read_datatree(self.campaign, self.folder)

    def _repr_html_(self) -> str | None:
        """Jupyter calls this to display a result."""
        if self.pending:
            return None
        import jinja2

        loader = jinja2.FileSystemLoader(SHIPPED_DIRECTORY / "templates")
        template = jinja2.Environment(loader=loader, autoescape=True).get_template("result.html.j2")
        images = [
            (figure["caption"], base64.b64encode(path.read_bytes()).decode())
            for figure in self._outcome["figures"][:_MAX_DISPLAYED_FIGURES]
            if (path := self.folder / figure["file"]).exists()
        ]
        settings = {"max_rows": _MAX_PRINTED_ROWS, "format_cell": format_cell}
        return template.render(outcome=self._outcome, images=images, report=self.report, **settings)

    def matches_request(self, request_id: str) -> bool:
        """Return whether the task's directory holds this request's result, and no later one."""
        exists = (self.folder / OUTCOME_FILE).exists()
        return exists and self._outcome.get("request", request_id) == request_id

    def mark_repeated(self) -> Result:
        """Record that the latest call made no new run."""
        if (summary := read_json(self.folder / SUMMARY_FILE))["new_runs"]:
            write_json(self.folder / SUMMARY_FILE, summary | {"new_runs": 0})
            vars(self).pop("summary", None)
        return self

    def show(self) -> None:
        if self.pending:
            print(self.pending)
            return
        from rich.console import Console

        console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        if not console.is_terminal:
            console.width = _PIPED_WIDTH
        outcome = self._outcome
        for table in outcome["tables"]:
            if table["on_terminal"]:
                console.print(
                    _build_terminal_table(table, console.encoding.startswith("utf")),
                    soft_wrap=False,
                    crop=False,
                )
        console.print(outcome["answer"], style="bold")
        console.print(outcome["verdict"], style="green" if self.sound else "bold red")
        for note in outcome["notes"]:
            console.print(f"Note: {note}", style="yellow")
        console.print(format_run_counts(read_json(self.folder / SUMMARY_FILE), outcome["usage"]))
        console.print(f"Report: {self.report}")


def format_run_counts(summary: Mapping[str, Any], usage: Mapping[str, Any]) -> str:
    rounds = summary["rounds"]
    text = f"Runs: {summary['runs']} ({summary['new_runs']} new, {summary['failed']} failed)"
    text += f" in {rounds} round{'s' * (rounds != 1)}." if rounds else "."
    if summary["new_runs"] and usage["slot_efficiency"] and usage["busy_seconds"] > 1:
        text += f" Slots were {usage['slot_efficiency']:.1%} busy"
        text += f", for {usage['node_hours']:.3g} node-hours." if usage["node_hours"] else "."
    return text


def _build_terminal_table(table: Mapping[str, Any], can_draw_bars: bool) -> Any:
    import rich.box
    import rich.table

    view = rich.table.Table(title=table["title"], title_justify="left", box=rich.box.SIMPLE_HEAD)
    view.min_width = len(table["title"])
    for index, heading in enumerate(table["header"]):
        cells = (row[index] for row in table["rows"][:_MAX_PRINTED_ROWS] if index < len(row))
        widths = [len(format_cell(cell)) for cell in cells if not isinstance(cell, str)]
        view.add_column(heading, overflow="fold", min_width=max(widths, default=None))
    bars = table["bars"] if can_draw_bars else ()
    for row in table["rows"][:_MAX_PRINTED_ROWS]:
        view.add_row(*((_format_bar if i in bars else format_cell)(v) for i, v in enumerate(row)))
    if (hidden_count := len(table["rows"]) - _MAX_PRINTED_ROWS) > 0:
        view.caption = f"{hidden_count} more rows are in the report."
    return view


def _format_bar(value: Any) -> str:
    if not isinstance(value, int | float):
        return format_cell(value)
    return f"{value:.3f} {'█' * round(_BAR_WIDTH * min(max(value, 0), 1))}".rstrip()
