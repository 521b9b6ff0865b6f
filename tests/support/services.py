"""Real servers for tests and benchmarks, on loopback. A missing program is a failure."""

import fcntl
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

SERVICES = Path(__file__).parents[2] / ".services"
QUIET_CHROMIUM = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def program(name):
    """Look on PATH, in the system's own folders, and where `./check` installs servers."""
    folders = [os.environ["PATH"], "/usr/sbin", *map(str, SERVICES.glob("*/bin"))]
    if found := shutil.which(name, path=os.pathsep.join(folders)):
        return found
    raise RuntimeError(f"{name} is not installed. Run the tests with ./check, which gets it.")


def python_environment(name, requirements):
    """The bin folder of an environment of its own under .services/, made on first use."""
    folder = SERVICES / "python" / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        ready = folder / "requirements.txt"
        if not ready.exists() or ready.read_text() != "\n".join(requirements):
            uv, python = program("uv"), folder / "bin" / "python"
            subprocess.run([uv, "venv", "-q", "--clear", "-p", sys.executable, folder], check=True)
            install = [uv, "pip", "install", "-q", "--compile-bytecode", "-p", python]
            subprocess.run([*install, *requirements], check=True)
            ready.write_text("\n".join(requirements))
    return folder / "bin"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, what="the condition", seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Gave up waiting for {what}")
        time.sleep(0.02)
    return value


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Server:
    """A server process. Subclasses set `self.command` after calling this constructor."""

    seconds_to_start = 90

    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.process = None

    def start(self):
        log = self.folder / "server.log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                list(map(str, self.command)), stdout=output, stderr=output, cwd=self.folder
            )
        wait_until(
            lambda: self.process.poll() is not None or self.is_ready(),
            self.command[0],
            self.seconds_to_start,
        )
        if self.process.poll() is not None:
            raise RuntimeError(f"{self.command[0]} did not start:\n{log.read_text()[-2000:]}")
        return self

    def is_ready(self):
        return is_listening(self.port)

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()


class RedisServer(Server):
    def __init__(self, folder, *options):
        super().__init__(folder)
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.command = [program("redis-server"), "--bind", "127.0.0.1", "--port", self.port]
        self.command += ["--save", "", *options]


def make_certificate(folder, *names):
    """A self-signed certificate for localhost, 127.0.0.1 and `names`, and its key."""
    certificate, key = Path(folder, "certificate.pem"), Path(folder, "key.pem")
    command = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 "
        "-subj /CN=localhost -addext subjectAltName=DNS:localhost,IP:127.0.0.1"
    ) + "".join(f",DNS:{name}" for name in names)
    subprocess.run(
        [program("openssl"), *command.split(), "-keyout", key, "-out", certificate],
        check=True,
        capture_output=True,
    )
    return certificate, key


class Nginx(Server):
    """Serves a folder. With `tls`, over HTTP/2 too, under `self.certificate`."""

    def __init__(self, folder, root, *, tls=False, extra="", names=()):
        super().__init__(folder)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}/"
        if tls:
            self.certificate, key = make_certificate(self.folder, *names)
            extra += f" ssl_certificate {self.certificate}; ssl_certificate_key {key};"
        temporary = " ".join(
            f"{kind}_temp_path {self.folder};"
            for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        (self.folder / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid {self.folder}/nginx.pid; error_log stderr;
            events {{ worker_connections 4096; }}
            http {{
                types {{ text/html html; text/xml xml; text/plain txt; text/css css;
                         image/png png; image/jpeg jpg; image/svg+xml svg; application/json json; }}
                default_type application/octet-stream;
                access_log off; sendfile on; keepalive_requests 1000000; {temporary}
                server {{
                    listen 127.0.0.1:{self.port} {"ssl http2" if tls else ""};
                    root {Path(root).resolve()}; {extra}
                }}
            }}""")
        self.command = [program("nginx"), "-e", "stderr", "-c", self.folder / "nginx.conf"]
