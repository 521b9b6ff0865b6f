import pytest
from support.databases import (
    MariaDbServer,
    MongoServer,
    MysqlServer,
    PostgresServer,
    S3Server,
    query,
)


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


@pytest.fixture
def new_target(request, tmp_path):
    """From a kind of store to the `-o` target of an empty one."""

    def make(kind):
        if kind == "sqlite":
            return f"sqlite:///{tmp_path}/items.db"
        if kind == "redis":
            return request.getfixturevalue("redis_url").removesuffix("/0") + "/1"
        if kind == "s3":
            return f"s3://{request.getfixturevalue('s3').new_bucket()}/crawls/items.jsonl.gz"
        if kind == "postgres":  # Each database is hundreds of files, slow to delete once on disk.
            url = (server := request.getfixturevalue(kind)).new_database()
            drop = f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)"
            request.addfinalizer(lambda: query(server.admin_url, drop))
            return url
        if kind in ("mariadb", "mysql", "mongo"):
            return request.getfixturevalue(kind).new_database()
        return f"items.{kind}"

    return make
