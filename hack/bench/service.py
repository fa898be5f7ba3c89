"""Stands in for a Service: each new connection goes to the next endpoint, and stays there until either side closes."""

import itertools
import select
import socket
import socketserver
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Thread


class Service(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Forwarder)
        self.port = self.server_address[1]
        self.endpoints: list[int] = []  # Loopback ports. Assign a new list to change them.
        self._turns = itertools.count()

    def next_endpoint(self) -> int:
        endpoints = self.endpoints
        return endpoints[next(self._turns) % len(endpoints)]


class _Forwarder(socketserver.BaseRequestHandler):
    server: Service

    def handle(self) -> None:
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.server.next_endpoint())) as endpoint:
            peers = {self.request: endpoint, endpoint: self.request}
            for each in peers:
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := (ready := select.select(list(peers), [], [])[0][0]).recv(1 << 16):
                peers[ready].sendall(data)


@contextmanager
def running_service() -> Iterator[Service]:
    with Service() as service:
        Thread(target=service.serve_forever, daemon=True).start()
        try:
            yield service
        finally:
            service.shutdown()
