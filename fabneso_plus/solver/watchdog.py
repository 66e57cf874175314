"""A process that outlives a killed driver, to enforce its solvers' timeouts and renew their leases.

It imports nothing from this package. Each line on stdin is the JSON list [process group, deadline
as a Unix time or null, lease file or null]. It exits when stdin is closed and no group remains.
"""

import json
import os
import signal
import sys
import threading
import time
from contextlib import suppress

_POLL_SECONDS = 0.5
_GRACE_SECONDS = 2.0


def read_groups(groups: dict[int, tuple[float | None, str | None]]) -> None:
    for line in sys.stdin:
        group, deadline, lease_path = json.loads(line)
        groups[group] = deadline, lease_path


def main() -> None:
    groups: dict[int, tuple[float | None, str | None]] = {}
    reader = threading.Thread(target=read_groups, args=[groups])
    reader.start()
    while reader.is_alive() or groups:
        for group, (deadline, lease_path) in groups.copy().items():
            # While the driver lives, it enforces the timeout itself.
            overrun = time.time() - deadline if deadline and not reader.is_alive() else 0
            try:
                kill_signal = signal.SIGKILL if overrun > _GRACE_SECONDS else signal.SIGTERM
                os.killpg(group, kill_signal if overrun > 0 else 0)
            except OSError:
                del groups[group]
                continue
            if overrun > _GRACE_SECONDS:
                del groups[group]
            elif lease_path:
                with suppress(OSError):
                    os.utime(lease_path)
        time.sleep(_POLL_SECONDS)


if __name__ == "__main__":
    main()
