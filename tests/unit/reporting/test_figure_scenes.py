"""A stored figure must look like the original when it is redrawn."""

import csv

import matplotlib.image
import numpy as np
import pytest

from fabneso_plus.reporting import plots
from fabneso_plus.reporting.figures.capture import MAX_CURVE_POINTS
from fabneso_plus.reporting.figures.scene_files import read_scene, write_figure_data
from fabneso_plus.reporting.task_report import Figure

X = np.linspace(0.1, 2, 12)


def draw_series(figure):
    left, right = figure.subplots(1, 2)
    left.plot(X, np.where(X < 1.5, X**2, np.nan), "o--", label="cost in $")
    left.fill_between(X, X / 2, 2 * X, alpha=0.3, label="band")
    left.fill_between(X, X, 2 * X, where=X < 0)
    left.axvspan(0.5, 0.7, hatch="//", fill=False)
    left.axhline(1, linestyle=":")
    left.set(yscale="log", title="series")
    right.barh(["a", "b"], [1e6, 3e6], xerr=[1e5, 2e5], label="bars")
    right.scatter([2e6], [0], s=80, color="red", label="marker")
    right.scatter([], [], label="empty")
    right.errorbar([1e6], [1], [0.1], fmt="s", label="errors")
    right.text(1e6, 0.5, "note")
    figure.legend(loc="outside right upper")


def draw_fields(figure):
    panels, field = figure.subplots(1, 4), np.outer(X, X**2)
    panels[0].pcolormesh(X, X, field)
    panels[1].imshow(field)
    panels[2].contourf(X, X, field)
    panels[3].hexbin(field.ravel(), field.T.ravel(), gridsize=4)


def draw_smooth_fields(figure):
    (left, right), field = figure.subplots(1, 2), np.outer(X, X**2)
    left.pcolormesh(X, X, field, shading="gouraud")
    right.tripcolor(*(grid.ravel() for grid in np.meshgrid(X, X)), field.ravel(), shading="gouraud")


def save_figure(directory, draw):
    plots.save_figures([Figure("plot", "", draw)], directory, {})
    return directory / "plot.figure.npz"


@pytest.mark.parametrize("draw", [draw_series, draw_fields, draw_smooth_fields])
def test_redrawn_figure_matches_original(tmp_path, monkeypatch, draw):
    monkeypatch.setattr(plots, "_PRINT_DOTS_PER_INCH", plots._DOTS_PER_INCH)
    plots.export_figure(save_figure(tmp_path, draw), tmp_path / "again.png")
    original, redrawn = (matplotlib.image.imread(tmp_path / n) for n in ("plot.png", "again.png"))
    assert np.abs(original - redrawn).mean() < 0.02 * np.abs(original - 1).mean()


def test_data_table_holds_exact_values_and_extremes_of_long_curve(tmp_path):
    def draw(figure):
        axes = figure.subplots()
        axes.plot(X, np.sin(X), label="=short")
        axes.plot(np.where(np.arange(100_000) == 54_321, 7.0, 0.0), label="long")

    write_figure_data(tmp_path / "data.csv", read_scene(save_figure(tmp_path, draw)))
    with (tmp_path / "data.csv").open() as file:
        rows = [(row["name"], float(row["x"]), float(row["y"])) for row in csv.DictReader(file)]
    assert [y for name, _, y in rows if name == "'=short"] == np.sin(X).tolist()
    assert ("long", 54_321, 7) in rows
    assert len(rows) <= len(X) + MAX_CURVE_POINTS + 2
