"""The scheduler for many machines. Each step is one call of `steps.lua`."""

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, Self, TypeVar

import gevent
import msgpack
from gevent.lock import BoundedSemaphore
from redis import exceptions

from fetchman2.errors import SchedulerError
from fetchman2.packing import pack, unpack
from fetchman2.scheduler.contract import (
    BATCH_BYTES,
    FORMAT_VERSION,
    Batch,
    Bookings,
    DamagedState,
    Delivery,
    Grant,
    Lease,
    Overview,
    Pace,
    Permit,
    Run,
    SlotState,
    Status,
    Terms,
    require_known_format,
)
from fetchman2.scheduler.redis_client import redis_client
from fetchman2.secrets import redact

log = logging.getLogger("fetchman2")
T = TypeVar("T")

MAX_CONNECTIONS = 32  # Of one worker. Beyond them its greenlets wait their turn.
_OUTAGES = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.ReadOnlyError,  # A master that has just been demoted.
    exceptions.MasterDownError,
)


class RedisScheduler:
    """A queue in Redis, for workers on many machines."""

    patience = 0.0
    _prefix: str

    def __init__(self, url: str) -> None:
        self.url = url
        self._client = redis_client(url)
        self._connections = BoundedSemaphore(MAX_CONNECTIONS)
        self._script = self._client.register_script(
            Path(__file__).with_name("steps.lua").read_text()
        )

    @property
    def location(self) -> str:
        return f"Redis at {redact(self.url)}"

    def has(self, spider_id: str) -> bool:
        return bool(self._patiently(lambda: self._client.exists(f"fetchman2:{{{spider_id}}}:run")))

    def connect(self, spider_id: str) -> Self:
        twin = type(self)(self.url)
        twin._prefix = f"fetchman2:{{{spider_id}}}:"
        return twin

    def spiders(self) -> list[str]:
        keys = self._patiently(lambda: set(self._client.scan_iter("fetchman2:{*}:run", 10_000)))
        ids = (key.decode(errors="replace")[len("fetchman2:{") : -len("}:run")] for key in keys)
        return sorted(spider_id for spider_id in ids if "}" not in spider_id)

    def discard(self, spider_id: str) -> None:
        for key in self._client.scan_iter(f"fetchman2:{{{spider_id}}}:*", 10_000):
            self._client.unlink(key)

    def close(self) -> None:
        self._client.connection_pool.disconnect()

    def _patiently(self, command: Callable[[], T]) -> T:
        down_since = None
        while True:
            try:
                with self._connections:
                    result = command()
            except exceptions.RedisError as error:
                waited = 0.0 if down_since is None else time.monotonic() - down_since
                passing = isinstance(error, _OUTAGES) or str(error).startswith("BUSY")
                refused = isinstance(error, exceptions.AuthenticationError)
                if refused or not passing or waited >= self.patience:
                    raise self._failure(error) from None
                if down_since is None:
                    down_since = time.monotonic()
                    log.warning("Lost Redis (%s). Waiting for it to come back.", error)
                gevent.sleep(min(0.05 + waited / 4, 2))
            else:
                if down_since is not None:
                    log.warning("Redis is back.")
                return result

    def _failure(self, error: exceptions.RedisError) -> SchedulerError:
        where = self.location
        if isinstance(error, exceptions.OutOfMemoryError) or "OOM" in str(error):
            return SchedulerError(
                f"{where} is full. Raise its maxmemory, then run again to resume."
            )
        if "WRONGTYPE" in str(error) or str(error).startswith("user_script:"):
            return DamagedState(where, error)
        return SchedulerError(f"Cannot use {where}: {error}")

    def _step(self, name: str, *arguments: Any) -> Any:
        # Redis's Lua knows no binary type, so text and bytes travel alike.
        packed = msgpack.packb(arguments, use_bin_type=False)
        reply = self._patiently(lambda: self._script([self._prefix + "run"], [name, packed]))
        return msgpack.unpackb(reply, raw=True)

    def run(self) -> Run | None:
        key, fields = self._prefix + "run", ["format", "record", "status"]
        found: Any = self._patiently(lambda: self._client.hmget(key, fields))
        require_known_format(int(found[0] or 0), self.location)
        return Run(*unpack(found[1]))._replace(status=found[2].decode()) if found[1] else None

    def begin(self, run: Run) -> bool:
        record, terms = pack(list(run)), msgpack.packb(Terms())
        arguments = run.generation, record, run.status, terms, len(run.targets), FORMAT_VERSION
        if not self._step("begin", *arguments):
            return False
        if run.generation > 1:
            self._patiently(lambda: self._delete_runs_before(run.generation))
        return True

    def _delete_runs_before(self, generation: int) -> None:
        keys = self._client.scan_iter(self._prefix + "[0-9]*", 10_000)
        start = len(self._prefix.encode())
        old = (key for key in keys if int(key[start:].partition(b":")[0]) < generation)
        while some := list(islice(old, 5000)):
            self._client.unlink(*some)

    def set_status(self, status: Status) -> None:
        self._step("set_status", status)

    def join(self, worker: str, generation: int, terms: Terms) -> bool:
        self._warn_of_eviction()
        return bool(self._step("join", worker, generation, terms))

    def _warn_of_eviction(self) -> None:
        with suppress(exceptions.RedisError):  # A hosted Redis may forbid INFO.
            memory: Any = self._client.info("memory")
            if memory.get("maxmemory_policy", "").startswith("allkeys"):
                log.warning(
                    "Redis's maxmemory-policy is %s, so it may drop parts of the queue when it "
                    "is full. Set it to noeviction.",
                    memory["maxmemory_policy"],
                )

    def renew(self, worker: str) -> None:
        self._step("renew", worker)

    def leave(self, worker: str, *, died: bool = False) -> None:
        self._step("leave", worker, died)

    def exchange(self, worker: str, number: int, batch: Batch, bookings: Bookings) -> Grant | None:
        flat_bookings = (
            bookings.want, bookings.releases, bookings.refunds, bookings.paces, bookings.acquire,
            bookings.claim, bookings.resign, bookings.alone,
        )  # fmt: skip
        reply = self._step("exchange", worker, number, _flat(batch), flat_bookings)
        if not reply:
            return None
        now, status, groups, permits, roles, news, *rest = reply
        leases: list[Lease] = []
        for flat_permit, first, records in groups:
            permit = _permit(*flat_permit)
            leases += [Lease(n, r[0], r[1:], permit) for n, r in enumerate(records, first)]
        return Grant(
            now, status.decode(), leases, [_permit(*permit) for permit in permits],
            [role.decode() for role in roles], [name.decode() for name in news], *rest,
        )  # fmt: skip

    def apply(self, batch: Batch, paces: list[Pace] | None = None) -> None:
        # The token lets the script ignore a repeat after a cut connection.
        self._step("apply", os.urandom(8).hex(), _flat(batch), paces or [])

    def get(self, space: str, key: str) -> bytes | None:
        value = self._step("get", space, key)
        return None if value is False else bytes(value)

    def scan(self, space: str) -> Iterator[tuple[str, bytes]]:
        return self._scan(space)

    def slots(self) -> Iterator[SlotState]:
        for name, packed in self._scan(False):
            active, next_at, _, delay, note, *_ = msgpack.unpackb(packed, raw=True)
            yield SlotState(name, active, next_at, delay, note)

    def _scan(self, space: str | bool) -> Iterator[tuple[str, bytes]]:
        cursor = None
        given: set[bytes] = set()  # HSCAN may repeat a field if the hash shrinks meanwhile.
        while cursor != b"0":
            cursor, flat = self._step("scan", space, cursor or b"0")
            for key, value in zip(flat[::2], flat[1::2], strict=True):
                if key not in given:
                    given.add(key)
                    yield key.decode(), value

    def read_outbox(self, worker: str, target: int, limit: int) -> Delivery | None:
        reply = self._step("read_outbox", worker, target, limit, BATCH_BYTES)
        return Delivery(*reply) if reply else None

    def advance(
        self, worker: str, target: int, position: int, checkpoint: bytes, sealed: bool, batch: Batch
    ) -> bool:
        arguments = worker, target, position, checkpoint, sealed, _flat(batch)
        return bool(self._step("advance", *arguments))

    def overview(self) -> Overview:
        now, flat_terms, waiting, delayed, leased, unexported, seeded, flat = self._step("overview")
        limits = {name.decode(): limit for name, limit in dict(flat_terms[3]).items()}
        terms = Terms(*flat_terms)._replace(limits=limits)
        workers = {w.decode(): float(t) for w, t in zip(flat[::2], flat[1::2], strict=True)}
        return Overview(now, terms, waiting, delayed, leased, unexported, seeded, workers)


def _permit(slot: bytes, next_at: float, note: bytes) -> Permit:
    return Permit(slot.decode(), next_at, note)


def _flat(batch: Batch) -> tuple[Any, ...]:
    counts = [(space, key, count) for (space, key), count in batch.counts.items()]
    return (
        batch.done, batch.entries, batch.items, batch.unique_items, batch.changes, counts,
        batch.announce, batch.seeded,
    )  # fmt: skip
