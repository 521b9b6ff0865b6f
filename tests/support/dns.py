"""A DNS server on loopback, in a thread of the test's process."""

import socket
import struct
import threading

SILENT, FAILING = "silent", "failing"


class Dns:
    """`names[name]` is its IPv4 addresses with spaces between, SILENT or FAILING.

    A list answers with its entries in turn, and then keeps to the last. Other names do not exist.
    """

    def __init__(self):
        self.names, self.ttl = {}, 300
        self.asked = []  # The names whose IPv4 address was asked for.
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
        self._socket.bind(("127.0.0.1", 0))
        self.address = self._socket.getsockname()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def _serve(self):
        while True:
            query, client = self._socket.recvfrom(4096)
            if not query:
                return
            if answer := self._answer(query):
                self._socket.sendto(answer, client)

    def _answer(self, query):
        labels, at = [], 12
        while length := query[at]:
            labels.append(query[at + 1 : at + 1 + length].decode().lower())
            at += 1 + length
        name, wants_ipv4 = ".".join(labels), query[at + 1 : at + 3] == b"\0\1"
        self.asked += [name] * wants_ipv4
        entry = self.names.get(name)
        if isinstance(entry, list):
            entry = entry[min(max(self.asked.count(name), 1), len(entry)) - 1]
        if entry == SILENT:
            return None
        code = {None: 3, FAILING: 2}.get(entry, 0)
        records = [
            struct.pack(">HHHIH", 0xC00C, 1, 1, self.ttl, 4) + socket.inet_aton(address)
            for address in (entry.split() if wants_ipv4 and not code else ())
        ]
        head = query[:2] + struct.pack(">5H", 0x8180 | code, 1, len(records), 0, 0)
        return head + query[12 : at + 5] + b"".join(records)

    def close(self):
        self._socket.sendto(b"", self.address)
        self._thread.join()
        self._socket.close()
