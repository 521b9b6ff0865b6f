from contextlib import closing

import pytest
import redis
from support.outputs import read, records_of, write

from fetchman2 import StoreError
from fetchman2.stores.targets import store_for


@pytest.fixture
def client(redis_url):
    with redis.Redis.from_url(redis_url) as connected:
        yield connected


def test_each_run_appends_to_the_list(redis_url):
    write(redis_url, [{"n": 1}, {"n": 1}], [{(): "refused"}])
    write(redis_url, [{"n": 2}])
    assert read(redis_url) == [{"n": 1}, {"n": 1}, {"n": 2}]


def test_a_repeated_batch_is_skipped_even_after_a_consumer_took_it(redis_url, client):
    records = records_of({"n": 1}, {"n": 2}, {"n": 3})
    with closing(store_for(redis_url)) as store:
        checkpoint = store.prepare(b"")
        store.write(records[:2], checkpoint)
        client.lpop("items")
        store.write(records, checkpoint)
        store.write(records[:1], checkpoint)  # From a writer that had been frozen.
    assert read(redis_url) == [{"n": 2}, {"n": 3}]


def test_a_key_makes_a_hash(redis_url, client):
    write(f"{redis_url}?table=pages&key=url", [{"url": "a", "n": 1}, {"url": "a", "n": 2}])
    write(f"{redis_url}?table=prices&key=sku,day", [{"sku": "a", "day": 1}])
    assert client.hgetall("pages") == {b"a": b'{"url":"a","n":2}'}
    assert client.hkeys("prices") == [b'["a",1]']


def test_a_name_that_holds_something_else_is_refused(redis_url, client):
    client.set("items", "mine")
    with pytest.raises(StoreError, match="is no list"):
        write(redis_url)
