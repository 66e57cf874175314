"""Locks between processes: flock, or lease files on a file system that is mounted without it."""

import errno
import fcntl
import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# A lease of another host expires this long after its last renewal. NFS caches mtimes for 60 s.
LEASE_SECONDS = 90.0
_RENEWAL_SECONDS = 5.0
_POLL_SECONDS = 0.1


def try_flock(descriptor: int, mode: int = fcntl.LOCK_EX) -> bool | None:
    """Return True if locked, False if another process holds the lock, None without flock."""
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
        return None
    return True


@contextmanager
def hold_file_lock(
    path: Path, on_wait: Callable[[], None], *, shared: bool = False
) -> Iterator[None]:
    """Hold a lock that ends with this process. `on_wait` is called once if it must wait."""
    mode, lease = fcntl.LOCK_SH if shared else fcntl.LOCK_EX, _Lease(path, shared)
    with path.open("a+") as file:

        def try_acquire() -> bool:
            is_locked = try_flock(file.fileno(), mode)
            return lease.try_acquire() if is_locked is None else is_locked

        try:
            if not try_acquire():
                on_wait()
                while not try_acquire():
                    # Jitter separates two processes that withdrew their leases for each other.
                    time.sleep(_POLL_SECONDS * (0.5 + random.SystemRandom().random()))
            yield
        finally:
            lease.release()


def is_file_locked(path: Path) -> bool:
    with path.open("a+") as file:
        is_free = try_flock(file.fileno())
    return _Lease(path, is_shared=False).has_conflict() if is_free is None else not is_free


def is_lease_current(path: Path) -> bool:
    """Return whether the file `path` exists and was touched within `LEASE_SECONDS`."""
    try:
        return time.time() - path.stat().st_mtime < LEASE_SECONDS
    except FileNotFoundError:
        return False


class _Lease:
    """A file ``<lock>.leases/<mode>_<pid>_<token>_<host>``, renewed while the lock is held.

    A process creates its file before it looks for conflicts, so two never both acquire the lock.
    """

    def __init__(self, lock_path: Path, is_shared: bool) -> None:
        self._is_shared, self._released = is_shared, threading.Event()
        name = f"{'shared' if is_shared else 'exclusive'}_{os.getpid()}_{uuid.uuid4().hex[:8]}"
        self._path = Path(f"{lock_path}.leases", f"{name}_{socket.gethostname()}")

    def try_acquire(self) -> bool:
        self._path.parent.mkdir(exist_ok=True)
        self._path.touch()
        if self.has_conflict():
            self._path.unlink()
            return False
        threading.Thread(target=self._renew_until_released, daemon=True).start()
        return True

    def has_conflict(self) -> bool:
        for path in set(self._path.parent.glob("[es]*_*_*_*")) - {self._path}:
            mode, pid, _, host = path.name.split("_", 3)
            is_dead = host == socket.gethostname() and not _is_process_alive(int(pid))
            if not (is_dead or (self._is_shared and mode == "shared")) and is_lease_current(path):
                return True
        return False

    def release(self) -> None:
        self._released.set()
        self._path.unlink(missing_ok=True)

    def _renew_until_released(self) -> None:
        while not self._released.wait(_RENEWAL_SECONDS):
            with suppress(OSError):
                os.utime(self._path)


def _is_process_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return error.errno != errno.ESRCH
    return True
