import pytest

from fetchman2 import RedisScheduler, SqliteScheduler


@pytest.fixture(params=["sqlite", "redis"])
def backend(request, tmp_path):
    if request.param == "sqlite":
        return SqliteScheduler(tmp_path)
    return RedisScheduler(request.getfixturevalue("redis_url"))
