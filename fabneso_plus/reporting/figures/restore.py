"""Draw a scene from `capture` as a new Matplotlib figure."""

from typing import Any

import matplotlib.figure
import numpy as np
from matplotlib import collections, lines, patches, ticker, transforms
from matplotlib.path import Path
from matplotlib.tri import Triangulation

from fabneso_plus.reporting.figures.capture import Scene


def restore_figure(scene: Scene, dots_per_inch: int) -> matplotlib.figure.Figure:
    figure = matplotlib.figure.Figure(scene["size"], dots_per_inch)
    for panel in scene["panels"]:
        _restore_panel(figure.add_axes(panel["bounds"]), panel)
    for text in scene["texts"]:
        figure.text(**text, ha="center", va="center")
    for legend in scene["legends"]:
        figure.legend(
            list(map(_build_legend_handle, legend["handles"])),
            legend["labels"],
            loc=tuple(legend["corner"]),
            ncols=legend["column_count"],
            fontsize=legend["fontsize"],
            title=legend["title"] or None,
        )
    return figure


def _restore_panel(axes: Any, panel: Scene) -> None:
    axes.set(xscale=panel["x"]["scale"], yscale=panel["y"]["scale"], facecolor=panel["background"])
    for entry in panel["artists"]:
        artist = _build_artist(axes, entry)
        artist.set(label=entry["label"] or "_", zorder=entry["zorder"])
        if entry["kind"] == "line":
            axes.add_line(artist)
        else:
            axes.add_collection(artist, autolim=False)
    _restore_axis(axes.xaxis, panel["x"])
    _restore_axis(axes.yaxis, panel["y"])
    axes.set(xlim=panel["x"]["limits"], ylim=panel["y"]["limits"])
    axes.set_title(**panel["title"])
    axes.axison = panel["has_axes"]
    for name, spine in axes.spines.items():
        spine.set_visible(name in panel["spines"])


def _restore_axis(axis: Any, entry: Scene) -> None:
    formatter = ticker.FixedFormatter(entry["tick_labels"])
    formatter.set_offset_string(entry["offset"])
    axis.set_major_locator(ticker.FixedLocator(entry["ticks"]))
    axis.set_major_formatter(formatter)
    axis.set_minor_locator(ticker.FixedLocator(entry["minor_ticks"]))
    axis.set_minor_formatter(ticker.FixedFormatter(entry["minor_labels"]))
    axis.set_tick_params(which="both", **entry["tick_sides"])
    for label in axis.get_majorticklabels():
        label.set(**entry["tick_style"])
    axis.set_label_text(entry["label"], fontsize=entry["label_size"])
    axis.set_label_position(entry["label_position"])
    axis.set_visible(entry["is_visible"])


def _build_artist(axes: Any, entry: Scene) -> Any:
    style = entry["style"]
    match entry["kind"]:
        case "line":
            return lines.Line2D(*entry["points"].T, **style)
        case "mesh":
            corners, colours = entry["corners"], style["facecolors"]
            # Colours at the vertices are interpolated, which is compact only as a raster.
            is_smooth = len(colours) == corners.shape[0] * corners.shape[1]
            shading: Any = "gouraud" if is_smooth else "flat"
            return collections.QuadMesh(
                corners, antialiased=False, shading=shading, rasterized=is_smooth, **style
            )
        case "triangles":
            x, y = entry["points"].T
            mesh = Triangulation(x, y, entry["triangles"].astype(int))
            return collections.TriMesh(mesh, rasterized=True, **style)
        case "markers":
            return collections.PathCollection(
                _build_paths(entry),
                entry["sizes"],
                offsets=entry["points"],
                offset_transform=axes.transData,
                transform=transforms.IdentityTransform(),
                **style,
            )
    return collections.PathCollection(_build_paths(entry), **style)


def _build_paths(entry: Scene) -> list[Path]:
    ends = np.cumsum(entry["lengths"]).astype(int)[:-1]
    pairs = zip(np.split(entry["vertices"], ends), np.split(entry["codes"], ends), strict=True)
    return [
        Path(points, codes.astype(np.uint8) if codes.any() else None) for points, codes in pairs
    ]


def _build_legend_handle(entry: Scene) -> Any:
    style = entry["style"]
    if entry["kind"] == "line":
        return lines.Line2D([], [], **style)
    return patches.Patch(
        facecolor=tuple(style["facecolors"][0]),
        edgecolor=tuple(style["edgecolors"][0]),
        linewidth=style["linewidths"][0],
        hatch=style["hatch"],
    )
