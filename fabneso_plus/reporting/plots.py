"""The style of every figure, and saving figures as images and as scenes that can be redrawn."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fabneso_plus.io.files import replace_atomically
from fabneso_plus.reporting.figures.labels import OutputLabels, apply_labels
from fabneso_plus.reporting.figures.scene_files import SCENE_SUFFIX, read_scene, write_scene
from fabneso_plus.reporting.task_report import Figure

if TYPE_CHECKING:
    import matplotlib.figure

# Okabe and Ito's colours, which readers with any colour vision can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7f7f7f", "#000000")
_DOTS_PER_INCH, _PRINT_DOTS_PER_INCH = 120, 300
_STYLE: Any = {
    "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#666666",
    "axes.titlesize": 10,
    "axes.formatter.limits": (-4, 5),
    "font.size": 9,
    "legend.frameon": False,
    # Journals require TrueType fonts, and editors need text that stays text.
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
}


def save_figures(
    figures: Sequence[Figure], directory: Path, labels: Mapping[str, OutputLabels]
) -> list[dict[str, str]]:
    """Draw each figure into `directory`, and return the file names and captions."""
    if not figures:
        return []
    import matplotlib
    import matplotlib.figure

    from fabneso_plus.reporting.figures.capture import capture_scene

    saved: list[dict[str, str]] = []
    with matplotlib.rc_context(_STYLE):
        for figure in figures:
            stem = re.sub(r"[^\w.-]+", "_", figure.name)[:100].lstrip(".")
            is_duplicate = (directory / f"{stem}.png").exists()
            file = f"{stem}_{len(saved)}.png" if is_duplicate else f"{stem}.png"
            canvas = matplotlib.figure.Figure(figure.size, _DOTS_PER_INCH, layout="constrained")
            figure.draw(canvas)
            apply_labels(canvas, labels)
            _disable_mathtext(canvas)
            canvas.savefig(directory / file, pil_kwargs={"compress_level": 3})
            write_scene(
                directory / f"{file.removesuffix('.png')}{SCENE_SUFFIX}", capture_scene(canvas)
            )
            saved.append({"file": file, "caption": figure.caption})
    return saved


def load_figure(scene_path: Path) -> matplotlib.figure.Figure:
    """Return a new Matplotlib figure from a stored ``NAME.figure.npz``."""
    import matplotlib

    from fabneso_plus.reporting.figures.restore import restore_figure

    with matplotlib.rc_context(_STYLE):
        canvas = restore_figure(read_scene(scene_path), _DOTS_PER_INCH)
        _disable_mathtext(canvas)
    return canvas


def load_figures(directory: Path, files: Sequence[str]) -> dict[str, matplotlib.figure.Figure]:
    """Return the figures that were saved as the image `files`, by name."""
    paths = {Path(file).stem: directory / (Path(file).stem + SCENE_SUFFIX) for file in files}
    if not all(path.exists() for path in paths.values()):
        raise LookupError(
            f"The figures in {directory} are from release 0.2.0 or earlier, which stored only "
            "images. Repeat the task: it reuses the stored runs."
        )
    return {name: load_figure(path) for name, path in paths.items()}


def export_figure(scene_path: Path, path: Path) -> None:
    """Redraw a stored figure for print, in the format of the suffix of `path`."""
    import matplotlib

    with matplotlib.rc_context(_STYLE), replace_atomically(path) as temporary:
        load_figure(scene_path).savefig(temporary, dpi=_PRINT_DOTS_PER_INCH)


def _disable_mathtext(canvas: matplotlib.figure.Figure) -> None:
    import matplotlib.text

    # Logarithmic axes use mathtext for their own tick labels, which must stay enabled.
    for text in canvas.findobj(matplotlib.text.Text):
        if "$" in text.get_text() and "mathdefault" not in text.get_text():
            text.set_parse_math(False)
