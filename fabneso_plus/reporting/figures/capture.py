"""Describe a drawn figure as plain data: its panels, and the geometry and style of each artist.

`restore` draws such a scene again, so any figure can be redrawn with no run, analysis or pickle.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib import collections, colors, legend, lines, patches, transforms
from numpy.typing import NDArray

# A longer curve is reduced to its extremes in equal intervals, which looks the same in print.
MAX_CURVE_POINTS = 4000
_LINE_PROPERTIES = (
    "linewidth",
    "linestyle",
    "drawstyle",
    "marker",
    "markersize",
    "markeredgewidth",
)
_LINE_COLOURS = ("color", "markerfacecolor", "markeredgecolor")

type Scene = dict[str, Any]


def capture_scene(figure: Any) -> Scene:
    """Describe `figure`, which must have been rendered, so that its layout is final."""
    to_figure = figure.transFigure.inverted()
    panels = [panel for axes in figure.axes for panel in (axes, *axes.child_axes)]
    texts = [text for owner in (figure, *figure.subfigs, *panels) for text in owner.texts]
    return {
        "size": figure.get_size_inches().tolist(),
        "panels": [_capture_panel(axes, to_figure) for axes in panels if axes.get_visible()],
        "texts": [_capture_text(text, to_figure) for text in texts if text.get_visible()],
        "legends": [_capture_legend(item, to_figure) for item in _find_legends(figure, panels)],
    }


def _find_legends(figure: Any, panels: list[Any]) -> list[Any]:
    children = (
        child for owner in (figure, *figure.subfigs, *panels) for child in owner.get_children()
    )
    return [child for child in children if isinstance(child, legend.Legend) and child.get_texts()]


def _capture_panel(axes: Any, to_figure: Any) -> Scene:
    return {
        "bounds": list(axes.bbox.transformed(to_figure).bounds),
        "has_axes": axes.axison,
        "spines": [name for name, spine in axes.spines.items() if spine.get_visible()],
        "background": colors.to_rgba(axes.get_facecolor()),
        "title": {"label": axes.get_title(), "fontsize": axes.title.get_fontsize()},
        "x": _capture_axis(axes.xaxis, axes.get_xlim()),
        "y": _capture_axis(axes.yaxis, axes.get_ylim()),
        "artists": list(_capture_artists(axes)),
    }


def _capture_axis(axis: Any, limits: tuple[float, float]) -> Scene:
    ticks, offset = axis.get_major_ticks(), axis.get_offset_text()
    labels = [
        label for tick in ticks[:1] for label in (tick.label1, tick.label2) if label.get_visible()
    ]
    settings = axis.get_tick_params()
    return {
        "is_visible": axis.get_visible(),
        "limits": list(limits),
        "scale": "log" if axis.get_scale() == "log" else "linear",
        "label": axis.label.get_text() if axis.label.get_visible() else "",
        "label_size": axis.label.get_fontsize(),
        "label_position": axis.get_label_position(),
        "ticks": np.asarray(axis.get_majorticklocs(), dtype=float),
        "tick_labels": [tick.label1.get_text() for tick in ticks],
        "tick_sides": {
            k: bool(v)
            for k, v in settings.items()
            if k.removeprefix("label") in ("left", "right", "top", "bottom")
        },
        "tick_style": {
            "fontsize": labels[0].get_fontsize(),
            "rotation": labels[0].get_rotation(),
            "ha": labels[0].get_ha(),
        }
        if labels
        else {},
        "minor_ticks": np.asarray(axis.get_minorticklocs(), dtype=float),
        "minor_labels": [tick.label1.get_text() for tick in axis.get_minor_ticks()],
        "offset": offset.get_text() if offset.get_visible() else "",
    }


def _capture_artists(axes: Any) -> Iterator[Scene]:
    bar_labels = {
        bar: group.get_label() for group in axes.containers for bar in group.get_children()
    }
    for artist in axes.get_children():
        if not artist.get_visible():
            continue
        if artist in axes.images:
            entry = _capture_image(artist)
        elif isinstance(artist, lines.Line2D):
            points = _map_to_data(axes, artist.get_transform(), artist.get_xydata())
            is_curve = artist.get_linestyle() != "None"
            entry = {"kind": "line", "style": _capture_line_style(artist)}
            entry["points"] = _reduce_curve(points) if is_curve else points
        elif isinstance(artist, collections.Collection):
            entry = _capture_collection(axes, artist)
        elif isinstance(artist, patches.Patch) and artist not in (
            axes.patch,
            *axes.spines.values(),
        ):
            path = artist.get_patch_transform().transform_path(artist.get_path())
            entry = _capture_paths(axes, artist.get_data_transform(), [path])
            entry["style"] = _capture_patch_style(artist)
        else:
            continue
        label = str(bar_labels.get(artist) or artist.get_label())
        yield entry | {
            "label": "" if label.startswith("_") else label,
            "zorder": artist.get_zorder(),
        }


def _map_to_data(axes: Any, transform: Any, points: Any) -> NDArray[np.float64]:
    points = np.ma.filled(np.ma.asarray(points, dtype=float), np.nan).reshape(-1, 2)
    if transform is axes.transData or transform == axes.transData:
        return np.asarray(points)
    mapped = axes.transData.inverted().transform(transform.transform(points))
    # In a blended transform, one coordinate is in data units already, and so is exact.
    return np.where(transform.contains_branch_separately(axes.transData), points, mapped)


def _reduce_curve(points: NDArray[np.float64]) -> NDArray[np.float64]:
    """Keep the lowest and highest of each run of consecutive `points`, shape (points, 2)."""
    if len(points) <= MAX_CURVE_POINTS:
        return points
    length = -(-2 * len(points) // MAX_CURVE_POINTS)
    heights = np.pad(points[:, 1], (0, -len(points) % length), "edge").reshape(-1, length)
    starts = length * np.arange(len(heights))
    extremes: list[Any] = [
        [0, len(points) - 1],
        starts + heights.argmin(1),
        starts + heights.argmax(1),
    ]
    return points[np.unique(np.concatenate(extremes))]


def _capture_line_style(line: Any) -> Scene:
    style = {name: getattr(line, f"get_{name}")() for name in _LINE_PROPERTIES}
    for name in _LINE_COLOURS:
        style[name] = colors.to_rgba(getattr(line, f"get_{name}")(), line.get_alpha())
    return style


def _capture_patch_style(patch: Any) -> Scene:
    return {
        "facecolors": np.array([patch.get_facecolor()]),
        "edgecolors": np.array([patch.get_edgecolor()]),
        "linewidths": np.array([patch.get_linewidth()]),
        "linestyles": patch.get_linestyle(),
        "hatch": patch.get_hatch(),
    }


def _capture_collection_style(collection: Any) -> Scene:
    dashes = collection.get_linestyle()[0][1]
    return {
        "facecolors": np.asarray(collection.get_facecolor(), dtype=float),
        "edgecolors": np.asarray(collection.get_edgecolor(), dtype=float),
        "linewidths": np.asarray(collection.get_linewidth(), dtype=float),
        "linestyles": "-" if dashes is None else "--",
        "hatch": collection.get_hatch(),
    }


def _capture_collection(axes: Any, collection: Any) -> Scene:
    entry: Scene = {"style": _capture_collection_style(collection)}
    if collection.get_array() is not None:
        entry["values"] = np.ma.filled(collection.get_array().astype(float), np.nan).ravel()
    if isinstance(collection, collections.QuadMesh):
        return entry | {
            "kind": "mesh",
            "corners": np.asarray(collection.get_coordinates(), dtype=float),
        }
    if isinstance(collection, collections.TriMesh):
        mesh = vars(collection)["_triangulation"]  # It has no public accessor.
        points, triangles = np.column_stack([mesh.x, mesh.y]), mesh.get_masked_triangles()
        return entry | {"kind": "triangles", "points": points, "triangles": triangles}
    paths, offsets = collection.get_paths(), collection.get_offsets()
    if isinstance(collection, collections.PathCollection):
        marker = _capture_paths(axes, axes.transData, paths)
        points = _map_to_data(axes, collection.get_offset_transform(), offsets)
        return (
            entry | marker | {"kind": "markers", "points": points, "sizes": collection.get_sizes()}
        )
    if len(offsets) > 1:  # the cells of a hexagonal histogram
        paths = [
            transforms.Affine2D().translate(*offset).transform_path(paths[0]) for offset in offsets
        ]
        return entry | _capture_paths(axes, axes.transData, paths)
    return entry | _capture_paths(axes, collection.get_transform(), paths)


def _capture_paths(axes: Any, transform: Any, paths: list[Any]) -> Scene:
    """Concatenate the paths. A code is 0 throughout a path that has none."""
    vertices, codes = [np.empty((0, 2))], [np.empty(0)]
    for path in paths:
        points, path_codes = path.vertices, path.codes
        if len(points) > MAX_CURVE_POINTS and (path_codes is None or (path_codes[1:-1] == 2).all()):
            points, path_codes = _reduce_curve(points), None
        vertices.append(points)
        codes.append(np.zeros(len(points)) if path_codes is None else path_codes)
    return {
        "kind": "shapes",
        "vertices": _map_to_data(axes, transform, np.concatenate(vertices)),
        "codes": np.concatenate(codes),
        "lengths": np.array(list(map(len, vertices[1:]))),
    }


def _capture_image(image: Any) -> Scene:
    """Describe an image as a mesh, which is drawn as vectors."""
    array, (left, right, bottom, top) = image.get_array(), image.get_extent()
    y_limits = (top, bottom) if image.origin == "upper" else (bottom, top)
    x, y = np.linspace(left, right, array.shape[1] + 1), np.linspace(*y_limits, array.shape[0] + 1)
    alpha = 1.0 if image.get_alpha() is None else image.get_alpha()
    rgba = np.ma.filled(image.to_rgba(array), 0.0).astype(float)
    rgba[..., 3] *= alpha
    entry = {"kind": "mesh", "corners": np.stack(np.meshgrid(x, y), axis=-1)}
    values = (
        {"values": np.ma.filled(array.astype(float), np.nan).ravel()} if array.ndim == 2 else {}
    )
    return entry | values | {"style": {"facecolors": rgba.reshape(-1, 4), "linewidths": 0}}


def _capture_text(text: Any, to_figure: Any) -> Scene:
    x, y = text.get_window_extent().transformed(to_figure).get_points().mean(axis=0).tolist()
    style = {"fontsize": text.get_fontsize(), "rotation": text.get_rotation()}
    return {"x": x, "y": y, "s": text.get_text(), "color": colors.to_rgba(text.get_color())} | style


def _capture_legend(item: Any, to_figure: Any) -> Scene:
    handles, texts = [], item.get_texts()
    for handle in item.legend_handles:
        if isinstance(handle, lines.Line2D):
            handles.append({"kind": "line", "style": _capture_line_style(handle)})
        elif isinstance(handle, patches.Patch):
            handles.append({"kind": "shapes", "style": _capture_patch_style(handle)})
        else:
            colour = [*handle.get_facecolor(), *handle.get_edgecolor(), "none"][0]
            is_marker = isinstance(handle, collections.PathCollection)
            style = {"marker": "o", "markersize": 4, "linestyle": "None"} if is_marker else {}
            handles.append({"kind": "line", "style": style | {"color": colors.to_rgba(colour)}})
    return {
        "corner": item.get_window_extent().transformed(to_figure).p0.tolist(),
        "handles": handles,
        "labels": [text.get_text() for text in texts],
        "title": item.get_title().get_text(),
        "column_count": len({round(text.get_window_extent().x0) for text in texts}),
        "fontsize": texts[0].get_fontsize(),
    }
