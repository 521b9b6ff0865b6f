import os
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
import redis
from hypothesis import HealthCheck, settings
from support.crawling import COMMAND
from support.databases import MariaDbServer, MongoServer, MysqlServer, PostgresServer, S3Server
from support.proxies import HttpProxy
from support.released import FORMAT_1, Release
from support.services import Nginx, RedisServer
from support.site import Site

from samples.demo_site import serving

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--data", help="A folder of outside test data: conformance/, content/, ...")
    parser.addoption("--seeds", type=int, default=10, help="How many crawls to simulate.")


def pytest_collection_modifyitems(config, items):
    """The checks against outside data exist only where a path to it is given."""
    if not config.getoption("--data"):
        config.hook.pytest_deselected(items=[i for i in items if "data" in i.fixturenames])
        items[:] = [item for item in items if "data" not in item.fixturenames]


@pytest.fixture(scope="session")
def data(request):
    return Path(request.config.invocation_params.dir, request.config.getoption("--data")).resolve()


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in os.environ:
        if name.startswith("FETCHMAN2_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture
def make_site():
    sites = []

    def make(*arguments):
        sites.append(Site(*arguments))
        return sites[-1]

    yield make
    for made in sites:
        made.close()


@pytest.fixture
def site(make_site):
    return make_site()


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """The commit that wrote format 1."""
    return Release(FORMAT_1, tmp_path_factory.mktemp("released"))


@pytest.fixture
def demo_url():
    """A demo shop of this test's own."""
    with serving() as url:
        yield url


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def redis_url(redis_server):
    with redis.Redis.from_url(redis_server.url) as client:
        client.flushall()
    return redis_server.url


def server_fixture(kind, name, *hurry):
    @pytest.fixture(scope="session", name=name)
    def running(tmp_path_factory):
        server = kind(tmp_path_factory.mktemp(name))
        server.command += hurry  # Tests kill processes, not the machine, so they need no fsync.
        with server:
            yield server

    return running


postgres = server_fixture(PostgresServer, "postgres", "-c", "fsync=off")
mariadb = server_fixture(
    MariaDbServer, "mariadb", "--debug-no-sync", "--innodb-flush-method=nosync"
)
mysql = server_fixture(MysqlServer, "mysql", "--innodb-flush-method=nosync", "--skip-log-bin")
mongo = server_fixture(MongoServer, "mongo")
s3_server = server_fixture(S3Server, "s3_server")


@pytest.fixture
def s3(s3_server, monkeypatch):
    for name, value in s3_server.environment.items():
        monkeypatch.setenv(name, value)
    return s3_server


@pytest.fixture(params=["sqlite", "redis"])
def both_schedulers(request, monkeypatch):
    """Runs the test twice. It reaches crawls in this process and commands alike."""
    if request.param == "redis":
        monkeypatch.setenv("FETCHMAN2_REDIS", request.getfixturevalue("redis_url"))
    return request.param


@pytest.fixture
def launch(tmp_path):
    """Starts `fetchman2 ...` in the background. `process.log()` gives what it has printed."""
    processes = []

    def start(*arguments):
        log = tmp_path / f"process-{len(processes)}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                [*COMMAND, *map(str, arguments)], stdout=output, stderr=output
            )
        process.log = log.read_text
        processes.append(process)
        return process

    yield start
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture
def make_proxy(tmp_path):
    """The Nth proxy reaches sites from 127.0.0.(10 + N), so that a site can tell them apart."""
    made = []
    with ExitStack() as stack:

        def make(kind=HttpProxy, login=None):
            number = len(made)
            made.append(kind(tmp_path / f"proxy-{number}", f"127.0.0.{10 + number}", login))
            return stack.enter_context(made[-1])

        yield make


@pytest.fixture(scope="session")
def secure(tmp_path_factory):
    """nginx with TLS, HTTP/2 and gzip. /facts tells how it saw the request."""
    folder = tmp_path_factory.mktemp("secure")
    (folder / "page.html").write_text("<h1>Secure</h1>" + "<p>text</p>" * 1000)
    facts = "$server_protocol|$connection|$remote_addr|$ssl_ciphers|$http_user_agent"
    extra = f'gzip on; location /facts {{ return 200 "{facts}"; }}'
    extra += 'location /odd { add_header Transfer-Encoding utf8; return 200 "$remote_addr"; }'
    with Nginx(folder / "nginx", folder, tls=True, extra=extra) as server:
        yield server
