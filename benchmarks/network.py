"""A network of its own, with only loopback and a name server that leads every name there."""

import os
import socket
import subprocess
import sys
import tempfile
from threading import Thread, Timer

SLOW_ANSWER = 0.1  # For names that begin with "slow".


def enter() -> None:
    """Start this program again in new namespaces, unless it is in them already."""
    if "IN_NAMESPACE" not in os.environ:
        variables = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        command = ["unshare", "--map-root-user", "--net", "--mount", sys.executable, *sys.argv]
        os.execvpe("unshare", command, variables | {"IN_NAMESPACE": "1"})
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    for name, text in (
        ("resolv.conf", "nameserver 127.0.0.1"),
        ("nsswitch.conf", "hosts: files dns"),
    ):
        with tempfile.NamedTemporaryFile("w") as file:
            print(text, file=file, flush=True)
            subprocess.run(["mount", "--bind", file.name, f"/etc/{name}"], check=True)
    server = socket.socket(type=socket.SOCK_DGRAM)
    server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
    server.bind(("127.0.0.1", 53))
    Thread(target=_answer, args=[server], daemon=True).start()


def _answer(server: socket.socket) -> None:
    while True:
        query, client = server.recvfrom(512)
        question = query[12 : query.index(0, 12) + 5]
        wants_ipv4 = question.endswith(b"\0\1\0\1")
        reply = query[:2] + bytes([0x81, 0x80, 0, 1, 0, wants_ipv4, 0, 0, 0, 0]) + question
        if wants_ipv4:  # The question's name, with a lifetime of 300 s, is 127.0.0.1.
            reply += bytes.fromhex("c00c 0001 0001 0000012c 0004 7f000001")
        if question.startswith(b"slow", 1):
            Timer(SLOW_ANSWER, server.sendto, [reply, client]).start()
        else:
            server.sendto(reply, client)
