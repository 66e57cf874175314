"""The top level of a process, for the command and for a job's driver."""

import gc
import sys
from collections.abc import Callable
from typing import NoReturn

INTERRUPTED_EXIT_STATUS = 130
# Imports and journals allocate many objects and few cycles, so frequent collection only costs time.
_GC_THRESHOLD = 200_000


def run_and_exit(main: Callable[[], int]) -> NoReturn:
    gc.set_threshold(_GC_THRESHOLD)
    exit_status = main()
    gc.freeze()
    sys.exit(exit_status)
