"""A TCP relay on loopback that cuts a connection on demand."""

import select
import socket
import threading
from contextlib import suppress


class Relay:
    """Forwards connections to `port`. `cut_after` is the (up, down) byte count that cuts one."""

    def __init__(self, port):
        self.cut_after = None
        self.cut_count = 0
        self.byte_counts = [0, 0]
        self._target_port = port
        self._server = socket.create_server(("127.0.0.1", 0))
        self.port = self._server.getsockname()[1]
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def close(self):
        self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                client, _ = self._server.accept()
                threading.Thread(target=self._forward_data, args=[client], daemon=True).start()

    def _forward_data(self, client):
        with (
            client,
            socket.create_connection(("127.0.0.1", self._target_port)) as server,
            suppress(OSError),
        ):
            forwarded = {client: 0, server: 0}
            while True:
                for side in select.select([client, server], [], [])[0]:
                    data = side.recv(65536)
                    forwarded[side] += len(data)
                    self.byte_counts[side is server] += len(data)
                    limits = self.cut_after
                    if limits and (forwarded[client] > limits[0] or forwarded[server] > limits[1]):
                        self.cut_after, self.cut_count = None, self.cut_count + 1
                        return
                    if not data:
                        return
                    (server if side is client else client).sendall(data)
