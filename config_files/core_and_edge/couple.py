"""Start MUSCLE3's manager and both components for a yMMSL file, each as a process."""

import multiprocessing
import sys
from pathlib import Path

import components
import ymmsl
from libmuscle.mcp import tcp_transport_server as transport
from libmuscle.runner import run_simulation


def keep_to_loopback():
    """MUSCLE3 listens on every interface and has no setting for it. A run needs only its node."""

    def bind(server):
        server.socket.bind(("127.0.0.1", 0))
        server.server_address = server.socket.getsockname()

    transport.TcpTransportServerImpl.server_bind = bind
    transport.TcpTransportServer._get_if_addresses = lambda _: ["127.0.0.1"]
    multiprocessing.set_start_method("fork")


if __name__ == "__main__":
    keep_to_loopback()
    configuration = ymmsl.load(Path(sys.argv[1]))
    run_simulation(configuration, {"core": components.core, "edge": components.edge})
