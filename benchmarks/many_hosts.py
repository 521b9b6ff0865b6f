"""A server that stands for any number of hosts: it answers on all of 127.0.0.0/8, and only there.

python many_hosts.py PORT DELAY. /hits gives the time and host of every page served.
"""

import asyncio
import json
import socket
import sys
import time

PORT, DELAY = int(sys.argv[1]), float(sys.argv[2])
hits: list[tuple[float, str]] = []


def reply(body: bytes) -> bytes:
    return b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Length: %d\r\n\r\n%s" % (
        len(body),
        body,
    )


class Host(asyncio.Protocol):
    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        if data.startswith(b"GET /hits"):
            self.transport.write(reply(json.dumps(hits).encode()))
            hits.clear()
        elif data.startswith(b"GET /robots.txt"):
            self.transport.write(reply(b""))
        else:
            hits.append((time.monotonic(), self.transport.get_extra_info("sockname")[0]))
            asyncio.get_running_loop().call_later(DELAY, self.transport.write, reply(b"<h1>x</h1>"))


async def main() -> None:
    listener = socket.socket()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
    listener.bind(("", PORT))
    server = await asyncio.get_running_loop().create_server(Host, sock=listener, backlog=4096)
    await server.serve_forever()


asyncio.run(main())
