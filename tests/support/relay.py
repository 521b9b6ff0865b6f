"""Passes TCP connections on to a port of this machine, and can be cut and mended."""

import socket
import threading
from contextlib import suppress

from support.services import free_port


class Relay:
    def __init__(self, to_port):
        self.port, self._to = free_port(), ("127.0.0.1", to_port)
        self._sockets = []

    def start(self):
        self._sockets.append(listener := socket.create_server(("127.0.0.1", self.port)))
        _in_background(self._accept, listener)
        return self

    def kill(self):
        while self._sockets:
            with suppress(OSError), self._sockets.pop(0) as connection:
                connection.shutdown(socket.SHUT_RDWR)

    def _accept(self, listener):
        while True:
            near, far = listener.accept()[0], socket.create_connection(self._to)
            self._sockets += [near, far]
            _in_background(_pump, near, far)
            _in_background(_pump, far, near)


def _pump(source, sink):
    while chunk := source.recv(65536):
        sink.sendall(chunk)
    sink.shutdown(socket.SHUT_WR)


def _in_background(function, *arguments):
    threading.Thread(target=_until_cut, args=(function, *arguments), daemon=True).start()


def _until_cut(function, *arguments):
    with suppress(OSError):
        function(*arguments)
