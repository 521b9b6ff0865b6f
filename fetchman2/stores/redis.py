"""Redis: items as JSON, in a list; or with a key, in a hash."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import redis

from fetchman2.errors import StoreError, StoreUnavailable
from fetchman2.packing import pack, unpack
from fetchman2.scheduler.redis_client import redis_client
from fetchman2.stores.contract import Record, Written
from fetchman2.stores.database import DatabaseStore, key_values
from fetchman2.stores.formats import to_json
from fetchman2.stores.refusals import convert_each
from fetchman2.web.request import digest

# Consumers may pop from the list, so what a run has appended is remembered beside it. A count would
# not do: a queue that has gone back in time gives its items again in another order.
_APPEND = """
local arrived = 0
if redis.call('EXISTS', KEYS[2]) == 0 then  -- A run in format 1 has only a count.
    arrived = tonumber(redis.call('HGET', KEYS[3], ARGV[1]) or 0) - tonumber(ARGV[2])
end
for index = 4, #ARGV, 2 do
    if redis.call('SADD', KEYS[2], ARGV[index]) == 1 and index / 2 - 1 > arrived then
        redis.call('RPUSH', KEYS[1], ARGV[index + 1])
    end
end
redis.call('EXPIRE', KEYS[2], ARGV[3])
"""
REMEMBERED_FOR = 30 * 24 * 3600  # Unless the run ends without failures.
_OUTAGES = (
    redis.ConnectionError,
    redis.TimeoutError,
    redis.ReadOnlyError,
    redis.exceptions.OutOfMemoryError,
)


class RedisStore(DatabaseStore):
    """Appends items to a Redis list, or with a `key` keeps them in a hash."""

    # A checkpoint is a name for the run, and how many items it has appended.

    _client: redis.Redis | None = None
    _appended = ""

    def open(self) -> None:
        with self._connected() as client:
            found, wanted = client.type(self.table), b"hash" if self.key else b"list"
        if found not in (b"none", wanted):
            raise StoreError(f"Cannot write {self.name}: it exists, and is no {wanted.decode()}")

    def prepare(self, checkpoint: bytes) -> bytes:
        return checkpoint or pack([os.urandom(8).hex(), 0])

    def write(self, records: list[Record], checkpoint: bytes) -> Written:
        run, count = unpack(checkpoint)
        converted, rejected = convert_each(records, self._entry)
        entries = [entry for _, entry in converted]
        with self._connected() as client:
            if not self.key:
                counts, self._appended = f"{self.table}:appended", f"{self.table}:appended:{run}"
                marked = [
                    part
                    for record, (_, value) in converted
                    for part in (digest(record.key.encode(), value)[:10], value)
                ]
                keys = self.table, self._appended, counts
                client.eval(_APPEND, 3, *keys, run, count, REMEMBERED_FOR, *marked)
            elif entries:
                client.hset(self.table, mapping=dict(entries))
        return Written(pack([run, count + len(entries)]), rejected)

    def forget(self) -> None:
        if self._appended:
            with self._connected() as client:
                client.unlink(self._appended)

    def _entry(self, record: Record) -> tuple[bytes, bytes]:
        key = key_values(record.item, self.key)
        is_text = len(key) == 1 and type(key[0]) is str
        field = key[0].encode() if is_text else to_json(key[0] if len(key) == 1 else key)
        return field, to_json(record.item)

    @contextmanager
    def _connected(self) -> Iterator[redis.Redis]:
        self._client = self._client or redis_client(self.url)
        try:
            yield self._client
        except _OUTAGES as error:
            raise StoreUnavailable(f"Cannot write {self.name}: {error}") from None

    def close(self) -> None:
        if self._client is not None:
            self._client.close()
        self._client = None
