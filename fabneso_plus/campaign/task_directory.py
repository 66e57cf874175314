"""Replacing a task's directory as a whole, so that its earlier result survives any failure."""

import shutil
from pathlib import Path

_STAGING_DIRECTORY = ".staging"


def get_staging_directory(task_directory: Path) -> Path:
    """Return where a request writes the files that are to replace `task_directory`."""
    return task_directory.parent / _STAGING_DIRECTORY / task_directory.name


def reset_staging_directory(task_directory: Path) -> None:
    """Empty the staging directory, and undo a replacement that was killed half-way."""
    staging, backup = get_staging_directory(task_directory), _get_backup_directory(task_directory)
    if backup.exists() and not task_directory.exists():
        backup.rename(task_directory)
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)


def replace_task_directory(source: Path, task_directory: Path) -> None:
    """Rename `source` to `task_directory`, and only then delete the earlier result."""
    backup = _get_backup_directory(task_directory)
    if task_directory.exists():
        backup.parent.mkdir(exist_ok=True)
        shutil.rmtree(backup, ignore_errors=True)
        task_directory.rename(backup)
    try:
        source.rename(task_directory)
    finally:
        if not task_directory.exists() and backup.exists():
            backup.rename(task_directory)
    shutil.rmtree(backup, ignore_errors=True)


def _get_backup_directory(task_directory: Path) -> Path:
    return get_staging_directory(task_directory).with_suffix(".earlier")
