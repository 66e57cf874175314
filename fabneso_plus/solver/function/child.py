"""The child process in which a Python solver runs. It imports nothing from this package.

Requests and replies are pickled on the standard streams. The first request names the function.
"""

import contextlib
import importlib.util
import os
import pickle
import select
import signal
import sys
import threading
import traceback
from pathlib import Path
from typing import Any

PROCESS_EVENTS = {"subprocess.Popen", "os.system", "os.posix_spawn", "os.fork"}


def import_function(path: str, name: str) -> Any:
    sys.path[0] = str(Path(path).parent)
    spec: Any = importlib.util.spec_from_file_location(Path(path).stem, path)
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(spec.name, module)
    spec.loader.exec_module(module)
    return getattr(module, name)


def install_audit_hook(log_path: str) -> None:
    """Log file accesses in the format of trace_reads.c, which some machines cannot preload.

    Only the hook sees glob patterns.
    """
    root, is_preloaded = Path(log_path).parent, "FABNESO_TRACE_LOG" in os.environ
    descriptor, seen = os.open(log_path, os.O_WRONLY | os.O_APPEND), set()

    def log_entry(kind: str, *parts: Any) -> None:
        with contextlib.suppress(TypeError, OSError):
            entry = os.fsencode(f"{kind}{Path(*map(os.fsdecode, parts)).absolute()}\0")
            if entry not in seen:
                seen.add(entry)
                os.write(descriptor, entry)

    def handle_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not is_preloaded:
            path, _, flags = arguments
            is_new, is_written = flags & (os.O_TRUNC | os.O_EXCL), flags & os.O_ACCMODE
            log_entry("w" if is_new else "a" if is_written else "r", path)
        elif event == "glob.glob/2":
            log_entry("g", arguments[2] or ".", arguments[0])
        elif event in ("pathlib.Path.glob", "pathlib.Path.rglob"):
            log_entry("g", arguments[0], "**" * event.endswith("rglob"), arguments[1])
        elif event in ("os.mkdir", "os.remove", "os.rmdir"):
            log_entry("m", arguments[0])
        elif event in PROCESS_EVENTS:
            log_entry("m", root)

    sys.addaudithook(handle_event)


def exit_on_hangup(descriptor: int) -> None:
    """Exit when the parent closes its end of the pipe, as no result could be recorded."""
    poller = select.poll()
    poller.register(descriptor, select.POLLHUP)
    poller.poll()
    # This process leads its group, which also holds the programs that the function has started.
    os.killpg(os.getpid(), signal.SIGKILL)


def main() -> None:
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    # A forked worker that kept the reply pipe open would hide a crash of this process.
    os.register_at_fork(after_in_child=lambda: os.dup2(0, replies.fileno(), inheritable=False))
    threading.Thread(target=exit_on_hangup, args=[requests.fileno()], daemon=True).start()
    install_audit_hook(sys.argv[1])
    function, directory = None, Path.cwd()
    while True:
        args, kwargs = pickle.load(requests)
        try:
            if function is None:
                function, value = import_function(*args), None
                directory = Path.cwd()
            else:
                os.chdir(directory)
                value = function(*args, **kwargs)
            reply = pickle.dumps(("", value))
        except Exception as error:  # noqa: BLE001 - any exception in a solver fails its run
            summary = " ".join(f"{type(error).__name__}: {error}".split())[:300]
            reply = pickle.dumps((summary, traceback.format_exc()))
        replies.write(reply)
        replies.flush()


if __name__ == "__main__":
    main()
