"""What every benchmark shares: its rows, a timer, and calls of peers."""

import json
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Row:
    """One measured figure beside its peer's and its target."""

    measure: str
    peer: str
    ours: str
    target: str
    met: bool


def measure_time[Value](
    function: Callable[[], Value], repeats: int = 1, clock: Callable[[], float] = time.process_time
) -> tuple[float, Value]:
    """Return the minimum time of some calls, by default in CPU seconds, and the last result."""
    seconds = []
    for _ in range(repeats):
        start = clock()
        result = function()
        seconds.append(clock() - start)
    return min(seconds), result


def call_peer(python: Path, script: str, request: Any) -> Any:
    """Run benchmarks/peers/<script>: JSON on its input, and JSON on its last line of output."""
    command = [python, Path(__file__).parent / "peers" / script]
    reply = subprocess.run(
        command, input=json.dumps(request), stdout=subprocess.PIPE, text=True, check=True
    )
    return json.loads(reply.stdout.splitlines()[-1])
