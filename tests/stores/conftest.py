import pytest
from support.databases import (
    query,
)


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
