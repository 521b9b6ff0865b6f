"""The queue's moves inside one SQLite transaction. `steps.lua` makes the same moves in Redis."""

import sqlite3
import time
from dataclasses import dataclass
from itertools import chain
from typing import Any

from fetchman2.packing import pack, unpack
from fetchman2.scheduler.contract import (
    DUPLICATES,
    FAIR_TURN,
    NO_SLOT,
    RESERVATION,
    STATS,
    SUSPECT_DEATHS,
    WARM_SLOTS,
    Batch,
    Bookings,
    Grant,
    Lease,
    Pace,
    Permit,
    Terms,
)

_WRITE_STATE = {
    "put": "INSERT OR REPLACE INTO state VALUES (?1, ?2, ?3)",
    "add": "INSERT OR IGNORE INTO state VALUES (?1, ?2, ?3)",
    "delete": "DELETE FROM state WHERE space = ?1 AND key = ?2 AND ?3 NOTNULL",
}
_INCREMENT = (
    "INSERT INTO state VALUES (?, ?, ?) "
    "ON CONFLICT (space, key) DO UPDATE SET value = value + excluded.value"
)
_CLOCK = "clock"  # A state space: the latest time, and how far that is ahead of the machine's.
_BULK = 32  # Rows to a statement. One that has a single row costs twice as much for it.
_UNLIMITED = 1 << 30
_HEAD_START = 1 << 60  # Makes the `ready_since` of a warm slot negative.


@dataclass(slots=True)
class Slot:
    name: str
    active: int = 0
    next_at: float = 0.0
    reserved_until: float = 0.0
    delay: float = 0.0
    note: bytes = b""
    best: int | None = None
    ready_since: int | None = None


class Step:
    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db
        self.now, self._clock_offset = read_clock(db)
        row = db.execute("SELECT status, terms, seeded, ticket, waiting, outbox_end FROM run")
        self.status, terms, self.seeded, self.ticket, self.waiting, self.outbox_end = row.fetchone()
        self.terms = Terms(*unpack(terms))
        self._touched: dict[str, Slot] = {}

    def save(self) -> None:
        self._file_slots()
        self.db.execute(_WRITE_STATE["put"], (_CLOCK, "", pack([self.now, self._clock_offset])))
        self.db.execute(
            "UPDATE run SET status = ?, seeded = ?, ticket = ?, waiting = ?, outbox_end = ?",
            (self.status, self.seeded, self.ticket, self.waiting, self.outbox_end),
        )

    def exchange(self, worker: str, number: int, batch: Batch, bookings: Bookings) -> Grant | None:
        db = self.db
        row = db.execute("SELECT number, heard, permits FROM workers WHERE id = ?", (worker,))
        if (found := row.fetchone()) is None or found[0] != number - 1:
            return None
        held: dict[str, int] = unpack(found[2]) if found[2] else {}
        lapsed = "SELECT id FROM workers WHERE deadline < ? AND id != ?"
        for (other,) in db.execute(lapsed, (self.now, worker)).fetchall():
            self.remove_worker(other, died=True)
        news = [n for (n,) in db.execute("SELECT name FROM news WHERE ticket > ?", (found[1],))]
        self.commit(batch)
        self._release(held, bookings)
        self.set_paces(bookings.paces)
        permits = [permit for name in bookings.acquire if (permit := self._acquire(name))]
        roles = self._trade_roles(worker, bookings)
        self._wake()
        room = self._room()
        may_lease = self.status == "running" and self._outbox_size() < self.terms.outbox_limit
        want = min(bookings.want, room) if may_lease else 0
        if number % FAIR_TURN == 0:
            self._admit_longest_waiting(want or 1)
        leases = self._lease(worker, want)
        for permit in [*permits, *(lease.permit for lease in leases)]:
            held[permit.slot] = held.get(permit.slot, 0) + 1
        self._file_slots()
        db.execute(
            "UPDATE workers SET deadline = ?, number = ?, alone = ?, heard = ?, permits = ? "
            "WHERE id = ?",
            (self.now + self.terms.lease, number, bookings.alone, self.ticket, pack(held), worker),
        )
        drained = not leases and self._drained(room)
        if drained and self._all_sealed():
            self.status = "finished"
        return Grant(
            self.now, self.status, leases, permits, roles, news, self._next_wake(),
            self.waiting, self.outbox_end, bool(self.seeded), drained,
        )  # fmt: skip

    def commit(self, batch: Batch) -> None:
        db = self.db
        db.executemany("DELETE FROM leases WHERE id = ?", [(lease,) for lease in batch.done])
        counts = [(space, key, count) for (space, key), count in batch.counts.items()]
        if duplicates := self._enqueue(batch):
            counts.append((STATS, "duplicate", duplicates))
        items = list(batch.items)
        for key, guarded in batch.unique_items:
            if db.execute(_WRITE_STATE["add"], ("unique", key, b"")).rowcount:
                items += guarded
            else:
                counts += [(STATS, "items", -1), (STATS, "items_dropped", 1)]
                kept = [(DUPLICATES, str(self._next_ticket()), item) for item in guarded[-1:]]
                db.executemany(_WRITE_STATE["put"], kept)
        self._insert("INSERT INTO outbox", [*enumerate(items, self.outbox_end + 1)])
        self.outbox_end += len(items)
        for change in batch.changes:
            db.execute(_WRITE_STATE[change.operation], change[1:])
        db.executemany(_INCREMENT, counts)
        for name in batch.announce:
            db.execute("INSERT OR REPLACE INTO news VALUES (?, ?)", (name, self._next_ticket()))
        self.seeded = self.seeded or batch.seeded

    def _enqueue(self, batch: Batch) -> int:
        """Queue the entries that are new, and count the others."""
        new = self._mark_seen({entry[0] for entry in batch.entries})
        rows, delayed, duplicates = [], [], 0
        for fingerprint, slot, priority, payload, delay, front in batch.entries:
            if fingerprint and fingerprint not in new:
                duplicates += 1
                continue
            new.discard(fingerprint)
            if delay:
                delayed.append((self.now + delay, slot, priority, payload))
            else:
                rows.append(self._queue_row(slot, priority, 0, payload, front))
        self._insert("INSERT INTO delayed", delayed)
        self._push(rows)
        self.waiting += len(batch.entries) - duplicates
        return duplicates

    def _mark_seen(self, fingerprints: set[bytes]) -> set[bytes]:
        """Returns those that are new, or due for a revisit."""
        fingerprints.discard(b"")
        now, query = int(self.now), "SELECT fingerprint FROM seen WHERE at >= ? AND fingerprint IN "
        expired = now - self.terms.revisit_after if self.terms.revisit_after else -1
        in_order = sorted(fingerprints)  # Neighbours share the table's pages.
        for at in range(0, len(in_order), _BULK):
            some = [*in_order[at : at + _BULK], *[0] * (at + _BULK - len(in_order))]
            fingerprints.difference_update(
                *self.db.execute(query + _marks(_BULK), [expired, *some])
            )
        self._insert("REPLACE INTO seen", [(one, now) for one in in_order if one in fingerprints])
        return fingerprints

    def _insert(self, command: str, rows: list[tuple[Any, ...]]) -> None:
        if not rows:
            return
        width, in_bulk = len(rows[0]), len(rows) - len(rows) % _BULK
        if in_bulk:
            groups = (rows[at : at + _BULK] for at in range(0, in_bulk, _BULK))
            statement = f"{command} VALUES {','.join([_marks(width)] * _BULK)}"
            self.db.executemany(statement, ([*chain.from_iterable(group)] for group in groups))
        self.db.executemany(f"{command} VALUES {_marks(width)}", rows[in_bulk:])

    def _queue_row(
        self, name: str, priority: int, deaths: int, payload: bytes, front: bool
    ) -> tuple[Any, ...]:
        slot = self._slot(name)
        if slot.best is None or priority > slot.best:
            slot.best = priority
        self.ticket += 1
        return name, priority, -self.ticket if front else self.ticket, deaths, payload

    def _push(self, rows: list[tuple[Any, ...]]) -> None:
        self._insert("INSERT INTO queue", rows)

    def remove_worker(self, worker: str, *, died: bool) -> None:
        db = self.db
        found = db.execute("SELECT alone, permits FROM workers WHERE id = ?", (worker,)).fetchone()
        if found is None:
            return
        alone, permits = found
        rows = []
        for lease, slot, priority, deaths, payload in db.execute(
            "SELECT id, slot, priority, deaths, payload FROM leases WHERE worker = ? "
            "ORDER BY id DESC",
            (worker,),
        ).fetchall():
            blamed = died and (lease == alone or deaths < SUSPECT_DEATHS)
            rows.append(self._queue_row(slot, priority, deaths + blamed, payload, True))
        self._push(rows)
        self.waiting += len(rows)
        for name, count in unpack(permits).items() if permits else ():
            self._slot(name).active -= count
        db.execute("DELETE FROM leases WHERE worker = ?", (worker,))
        db.execute("DELETE FROM roles WHERE worker = ?", (worker,))
        db.execute("DELETE FROM workers WHERE id = ?", (worker,))

    def _release(self, held: dict[str, int], bookings: Bookings) -> None:
        for name, count in bookings.releases.items():
            had = held.pop(name, 0)
            self._slot(name).active -= min(count, had)
            if had > count:
                held[name] = had - count
        for name, refunded in bookings.refunds:
            if (slot := self._slot(name)).next_at == refunded:
                slot.next_at = min(refunded, self.now)

    def set_paces(self, paces: list[Pace]) -> None:
        for name, delay, pause, note in paces:
            slot = self._slot(name)
            slot.delay, slot.note = delay, note
            slot.next_at = max(slot.next_at, self.now + pause)

    def _trade_roles(self, worker: str, bookings: Bookings) -> list[str]:
        for role in bookings.resign:
            self.db.execute("DELETE FROM roles WHERE name = ? AND worker = ?", (role, worker))
        won = []
        for role in bookings.claim:
            self.db.execute("INSERT OR IGNORE INTO roles VALUES (?, ?)", (role, worker))
            if holds_role(self.db, worker, role):
                won.append(role)
        return won

    def _acquire(self, name: str) -> Permit | None:
        slot = self._slot(name)
        if self._free_permits(slot) and slot.next_at <= self.now:
            slot.reserved_until = 0.0
            return self._take_permits(slot, 1)
        slot.reserved_until = max(slot.next_at, self.now) + RESERVATION
        return None

    def _wake(self) -> None:
        """Queue the entries whose delay is over, and look again at the slots that slept."""
        due = self.db.execute(
            "SELECT rowid, slot, priority, payload FROM delayed WHERE due <= ? "
            "ORDER BY due LIMIT 1000",
            (self.now,),
        ).fetchall()
        if due:
            self._push([self._queue_row(row[1], row[2], 0, row[3], False) for row in due])
            self.db.executemany("DELETE FROM delayed WHERE rowid = ?", [row[:1] for row in due])
        woken = "SELECT name FROM slots WHERE wake_at <= ? ORDER BY wake_at LIMIT 1000"
        for (name,) in self.db.execute(woken, (self.now,)).fetchall():
            self._slot(name)

    def _admit_longest_waiting(self, count: int) -> None:
        self._file_slots()
        best = self._value("SELECT max(best) FROM slots WHERE ready_since IS NOT NULL")
        line = "SELECT name, ready_since FROM slots WHERE best = ? AND ready_since {} 0 "
        line += "ORDER BY ready_since LIMIT ? OFFSET ?"
        for name, _ in self.db.execute(line.format("<"), (best, 1000, WARM_SLOTS)).fetchall():
            self._slot(name).ready_since = self._next_ticket()
        for name, ticket in self.db.execute(line.format(">"), (best, count, 0)).fetchall():
            self._slot(name).ready_since = ticket - _HEAD_START

    def _lease(self, worker: str, want: int) -> list[Lease]:
        leases: list[Lease] = []
        while len(leases) < want:
            self._file_slots()
            ready = self.db.execute(
                "SELECT name, best, ready_since < 0 FROM slots WHERE ready_since IS NOT NULL "
                "ORDER BY best DESC, ready_since LIMIT ?",
                (want - len(leases),),
            ).fetchall()
            if not ready:
                break
            equals = [row[0] for row in ready if row[1:] == ready[0][1:]]
            share = (want - len(leases)) // len(equals)
            for name in equals:
                leases += self._lease_from(self._slot(name), worker, share)
        return leases

    def _lease_from(self, slot: Slot, worker: str, share: int) -> list[Lease]:
        db, name, priority = self.db, slot.name, slot.best
        slot.ready_since = None  # It has been served, so it goes to the back.
        count = min(share, self._free_permits(slot), 1 if self._delay(slot) else share)
        if not count:  # The terms have tightened since it was filed.
            return []
        rows = db.execute(
            "SELECT priority, ticket, deaths, payload FROM queue WHERE slot = ? "
            "ORDER BY priority DESC, ticket LIMIT ?",
            (name, count + 1),
        ).fetchall()
        taken = [row for row in rows[:count] if row[0] == priority]
        slot.best = rows[len(taken)][0] if len(rows) > len(taken) else None
        db.execute(
            "DELETE FROM queue WHERE slot = ? AND priority = ? AND ticket <= ?",
            (name, priority, taken[-1][1]),
        )
        permit = self._take_permits(slot, len(taken))
        leases = [Lease(n, row[2], row[3], permit) for n, row in enumerate(taken, self.ticket + 1)]
        self.ticket += len(taken)
        self.waiting -= len(taken)
        self._insert(
            "INSERT INTO leases",
            [(lease[0], worker, name, priority, lease[1], lease[2]) for lease in leases],
        )
        return leases

    def _take_permits(self, slot: Slot, count: int) -> Permit:
        slot.active += count
        slot.next_at = self.now + self._delay(slot)
        return Permit(slot.name, slot.next_at, slot.note)

    def _delay(self, slot: Slot) -> float:
        return 0.0 if slot.name == NO_SLOT else max(slot.delay, self.terms.host_delay)

    def _free_permits(self, slot: Slot) -> int:
        if slot.name == NO_SLOT:
            return _UNLIMITED
        return max(0, (self.terms.host_concurrency if slot.note else 1) - slot.active)

    def _slot(self, name: str) -> Slot:
        if (slot := self._touched.get(name)) is None:
            row = self.db.execute("SELECT * FROM slots WHERE name = ?", (name,)).fetchone()
            slot = self._touched[name] = Slot(*row[:-1]) if row else Slot(name)
        return slot

    def _file_slots(self) -> None:
        """Store each touched slot as ready, sleeping, or neither (empty or full)."""
        rows = []
        for slot in self._touched.values():
            ready_since = wake_at = None
            if slot.best is not None and self._free_permits(slot):
                opens = max(slot.next_at, slot.reserved_until)
                if opens > self.now:
                    wake_at = opens
                else:
                    head_start = _HEAD_START if slot.note or slot.name == NO_SLOT else 0
                    ready_since = slot.ready_since or self._next_ticket() - head_start
            rows.append((
                slot.name, slot.active, slot.next_at, slot.reserved_until, slot.delay, slot.note,
                slot.best, ready_since, wake_at,
            ))  # fmt: skip
        self._touched.clear()
        self.db.executemany("INSERT OR REPLACE INTO slots VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def _next_ticket(self) -> int:
        self.ticket += 1
        return int(self.ticket)

    def _value(self, query: str, *parameters: Any) -> Any:
        row = self.db.execute(query, parameters).fetchone()
        return row[0] if row else None

    def _room(self) -> int:
        """How many more leases the run's limits allow, if each one counts towards them."""
        room = _UNLIMITED
        for counter, limit in self.terms.limits.items():
            used = self._value("SELECT value FROM state WHERE space=? AND key=?", STATS, counter)
            room = min(room, limit - (used or 0) - self._value("SELECT count(*) FROM leases"))
        return max(room, 0)

    def _outbox_size(self) -> int:
        first = self._value("SELECT min(position) FROM outbox")
        return 0 if first is None else int(self.outbox_end - first + 1)

    def _drained(self, room: int) -> bool:
        if self._value("SELECT 1 FROM leases LIMIT 1"):
            return False
        if not room:
            return True
        queued = self._value("SELECT 1 FROM queue UNION ALL SELECT 1 FROM delayed LIMIT 1")
        return bool(self.seeded and not queued and not self.terms.stay_up)

    def _all_sealed(self) -> bool:
        unsealed = "SELECT 1 FROM targets WHERE NOT sealed OR position < ?"
        return not self._value(unsealed, self.outbox_end)

    def _next_wake(self) -> float:
        earliest = self._value(
            "SELECT min(t) FROM (SELECT min(due) AS t FROM delayed "
            "UNION ALL SELECT min(wake_at) FROM slots WHERE wake_at IS NOT NULL)"
        )
        return float(earliest or 0.0)


def read_clock(db: sqlite3.Connection) -> tuple[float, float]:
    """The time and its offset. When the machine's clock steps back, this one goes on."""
    row = db.execute("SELECT value FROM state WHERE space = ?", (_CLOCK,)).fetchone()
    latest, offset = unpack(row[0]) if row else (0.0, 0.0)
    machine = time.time()
    return max(machine + offset, latest), max(offset, latest - machine)


def _marks(count: int) -> str:
    return f"(?{',?' * (count - 1)})"


def holds_role(db: sqlite3.Connection, worker: str, role: str) -> bool:
    query = "SELECT 1 FROM roles WHERE name = ? AND worker = ?"
    return db.execute(query, (role, worker)).fetchone() is not None
