"""Run benchmarks, by default all, and write their figures into docs/benchmarks.md.

A benchmark is a module bench_<name>.py. Its docstring gives a title and the method, and its
``measure()`` yields `Row`s.
"""

import fcntl
import importlib
import os
import re
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.harness import Row

PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"
HEADER = ["| Measure | Peer | Ours | Target | Met |", "|---|---|---|---|---|"]


def format_table_line(row: Row) -> str:
    cells = [row.measure, row.peer, row.ours, row.target, "yes" if row.met else "**no**"]
    return f"| {' | '.join(cells)} |"


def run_benchmark(name: str) -> None:
    module = importlib.import_module(f"benchmarks.bench_{name}")
    title, _, method = (module.__doc__ or name).strip().partition("\n")
    lines = []
    for row in module.measure():
        lines.append(format_table_line(row))
        print(lines[-1], flush=True)
    command = f"`python -m benchmarks {name}`"
    table = "\n".join([*HEADER, *lines])
    publish_section(name, f"## {title.rstrip('.')}\n\n{table}\n\n{command}. {method.strip()}\n\n")


def publish_section(name: str, section: str) -> None:
    with PAGE.open("r+", encoding="utf-8") as page:
        fcntl.flock(page, fcntl.LOCK_EX)
        sections = re.split(r"(?m)^(?=## )", page.read())
        indices = [i for i, text in enumerate(sections) if f"-m benchmarks {name}`." in text]
        index = indices[0] if indices else len(sections)
        sections[index : index + 1] = [section]
        page.seek(0)
        page.write("\n\n".join(text.strip() for text in sections) + "\n")
        page.truncate()


def run_in_subprocess(name: str) -> bool:
    """A process of its own keeps one benchmark's imports, memory and faults from the next."""
    start = time.monotonic()
    status = subprocess.run([sys.executable, "-m", "benchmarks", name]).returncode
    print(f"{name}: {'failed after ' * bool(status)}{time.monotonic() - start:.0f} s", flush=True)
    return not status


def main() -> None:
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", NUMBA_NUM_THREADS="1")
    paths = sorted(Path(__file__).parent.glob("bench_*.py"))
    names = sys.argv[1:] or [path.stem.removeprefix("bench_") for path in paths]
    if len(names) == 1:
        run_benchmark(names[0])
    elif failed := [name for name in names if not run_in_subprocess(name)]:
        sys.exit(f"These failed, and keep their earlier figures: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
