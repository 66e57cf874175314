"""Redraw a campaign's figures and its page from the stored results."""

from pathlib import Path

from fabneso_plus.io.files import read_json
from fabneso_plus.reporting.figures.scene_files import (
    DATA_SUFFIX,
    SCENE_SUFFIX,
    read_scene,
    write_figure_data,
)
from fabneso_plus.reporting.html_report import write_html_report
from fabneso_plus.reporting.plots import export_figure
from fabneso_plus.reporting.result import OUTCOME_FILE


def redraw_campaign(directory: Path, file_format: str) -> tuple[list[Path], list[str]]:
    """Return the files drawn, and the tasks whose figures were saved without their scenes."""
    paths, stale_tasks = list[Path](), list[str]()
    for outcome_path in sorted(directory.glob(f"[!.]*/{OUTCOME_FILE}")):
        for figure in read_json(outcome_path)["figures"]:
            stem = Path(figure["file"]).stem
            scene_path = outcome_path.with_name(stem + SCENE_SUFFIX)
            if not scene_path.exists():
                stale_tasks.append(outcome_path.parent.name)
                continue
            paths.append(outcome_path.with_name(f"{stem}.{file_format}"))
            export_figure(scene_path, paths[-1])
            write_figure_data(outcome_path.with_name(stem + DATA_SUFFIX), read_scene(scene_path))
    write_html_report(directory)
    return paths, sorted(set(stale_tasks))
