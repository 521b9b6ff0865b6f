"""What every benchmark needs: servers, the peers' environment, and a timed command."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from support.services import Nginx, RedisServer, Server, python_environment  # noqa: E402

__all__ = ["FETCHMAN2", "ROOT", "Nginx", "RedisServer", "Server", "Timing", "peer_python", "timed"]

FETCHMAN2 = [sys.executable, "-m", "fetchman2"]
CRAWLERS = [
    "scrapy==2.20.*",
    "scrapy-redis==0.9.*",
    "crawlee[beautifulsoup,parsel]==1.11.*",
    "scrapling[fetchers]==0.5.*",
]


class Timing(NamedTuple):
    wall: float
    cpu: float
    megabytes: float  # Peak resident memory.


def peer_python(name: str = "crawlers", requirements: list[str] = CRAWLERS) -> str:
    """The Python of an environment with these peers."""
    return str(python_environment(name, requirements) / "python")


def timed(command: list[object], cwd: object = None, **variables: str) -> Timing:
    """Run a command to a successful end. Start-up is included."""
    with tempfile.TemporaryFile() as log, tempfile.NamedTemporaryFile("r") as report:
        # Through GNU time, since a child of this process would inherit its peak memory.
        measured = ["/usr/bin/time", "-o", report.name, "-f", "%U %S %M", *map(str, command)]
        began = time.perf_counter()
        done = subprocess.run(measured, cwd=cwd, env=os.environ | variables, stdout=log, stderr=log)
        wall = time.perf_counter() - began
        if done.returncode:
            log.seek(0)
            raise SystemExit(f"{command} failed:\n{log.read()[-3000:].decode(errors='replace')}")
        user, system, kilobytes = map(float, report.read().split())
    return Timing(wall, user + system, kilobytes / 1024)
