"""Looks at a spider's run, and acts on its whole fleet, from outside."""

import heapq
import os
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, Self

from fetchman2.errors import UsageError, did_you_mean
from fetchman2.fetch import robots, trust
from fetchman2.fetch.slots import SlotRecord, read_record
from fetchman2.packing import unpack
from fetchman2.scheduler.contract import (
    DUPLICATES,
    FAILED,
    HISTORY,
    LAST_FAILED,
    NO_SLOT,
    NOTES,
    RATE_LIMITS,
    RECENT,
    REJECTED,
    Batch,
    Change,
    Entry,
    Run,
    Scheduler,
    SlotState,
    Status,
    in_batches,
    read_counts,
)
from fetchman2.scheduler.failures import FIRST, Failure, failures
from fetchman2.secrets import showable
from fetchman2.spider.runs import require_name
from fetchman2.web.request import Request, digest
from fetchman2.web.trail import Trail
from fetchman2.web.urls import host_of

MAX_HOSTS_READ = 5000  # So that a look at a huge crawl is as quick as at a small one.


class Fleet:
    def __init__(self, scheduler: Scheduler, spider_id: str) -> None:
        self.spider_id = require_name(spider_id, "The spider id")
        if not scheduler.has(spider_id):
            hint = did_you_mean(spider_id, scheduler.spiders())
            raise UsageError(f"No run of {spider_id!r} is stored in {scheduler.location}. {hint}")
        self.scheduler = scheduler.connect(spider_id)
        self.scheduler.run()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.scheduler.close()

    @property
    def run(self) -> Run:
        if (run := self.scheduler.run()) is None:
            raise UsageError(f"{self.spider_id} has not begun a run yet.")
        return run

    def status(self, hosts: int = 10) -> dict[str, Any]:
        run, overview = self.run, self.scheduler.overview()
        return {
            "spider_id": self.spider_id,
            "run_id": run.id,
            "status": run.status,
            "started": run.started,
            "outputs": run.targets,
            "workers": sorted(w for w, ends in overview.workers.items() if ends > overview.now),
            "seeded": overview.seeded,
            "waiting": overview.waiting,
            "delayed": overview.delayed,
            "leased": overview.leased,
            "unexported": overview.unexported,
            "stats": read_counts(self.scheduler),
            "hosts": self._slowest_hosts(hosts, overview.now, overview.terms.host_delay),
        }

    def _slowest_hosts(self, count: int, now: float, host_delay: float) -> list[dict[str, Any]]:
        slots = (s for s in islice(self.scheduler.slots(), MAX_HOSTS_READ) if s.name != NO_SLOT)
        hosts, unread = [], self._unread_robots() if count else {}

        def rank(slot: SlotState) -> tuple[bool, bool, float, int, float]:
            is_sick = bool(read_record(slot.note).symptom)
            return is_sick, slot.name in unread, slot.delay, slot.active, slot.next_at

        for slot in heapq.nlargest(count, slots, rank):
            note = read_record(slot.note)
            if (
                note.symptom
                or note.closed_until > now
                or note.penalty > max(note.floor, host_delay)
            ):
                why = note.cause
            else:
                why = (
                    "Crawl-delay" if note.floor > host_delay else "host_delay" if host_delay else ""
                )
            is_sick, is_given_up = note.symptom is not None, note.closed_until > now
            if slot.name in unread and not (is_sick or is_given_up):
                is_sick, (why, is_given_up) = True, unread[slot.name]
            hosts.append({
                "host": slot.name,
                "active": slot.active,
                "delay": max(slot.delay, host_delay),
                "next_in": max(0.0, slot.next_at - now),
                "why": showable(why),
                "sick": is_sick,
                "given_up": is_given_up,
            })  # fmt: skip
        return hosts

    def _unread_robots(self) -> dict[str, tuple[str, bool]]:
        """By host, the cause and whether it was given up. No page is asked for without the file."""
        unread = {}
        for origin, packed in islice(self.scheduler.scan(robots.ROBOTS), MAX_HOSTS_READ):
            if (stored := robots.Stored(*unpack(packed))).cause:
                why = f"{origin}/robots.txt cannot be read: {stored.cause}"
                unread[host_of(f"{origin}/")] = why, stored.given_up
        return unread

    def history(self) -> list[dict[str, Any]]:
        """Totals over time, oldest first. Nothing is sampled while nothing changes."""
        rows = {tuple(unpack(stored)) for _, stored in self.scheduler.scan(HISTORY)}
        names = "time", "pages", "items", "waiting"
        return [dict(zip(names, row, strict=True)) for row in sorted(rows)]

    def recent_items(self) -> list[Any]:
        """A few of the latest items, newest first."""
        rows = [unpack(stored) for _, stored in self.scheduler.scan(RECENT)]
        return [item for _, item in sorted(rows, key=lambda row: -row[0])]

    def failures(self, *, last: bool = False) -> Iterator[tuple[str, Failure]]:
        """This run's, or those of the run before it."""
        return failures(self.scheduler, LAST_FAILED if last else FAILED)

    def rejected_items(self) -> Iterator[tuple[str, Any]]:
        """The reason and the item, for each that a pipeline dropped or a store refused."""
        for _, stored in self.scheduler.scan(REJECTED):
            yield tuple(unpack(stored))
        for _, stored in self.scheduler.scan(DUPLICATES):
            yield "a duplicate", unpack(stored)[-1]

    def retry(self, kind: str | None = None) -> int:
        """Queue the failed requests again, or those of one kind. It reopens a finished run."""
        chosen = (
            (key, failure) for key, failure in self.failures() if kind in (None, failure.kind)
        )
        self._reopen_hosts()
        count, is_limited = 0, bool(self.scheduler.overview().terms.limits)
        for some in in_batches(chosen, lambda pair: len(pair[1].compressed_page)):
            batch = Batch()
            for key, failure in some:
                request, payload = Request.from_bytes(failure.payload), failure.payload
                if is_limited:  # The run may end before its turn, so it stays listed until then.
                    payload = request.with_trail(request.trail._replace(listed_as=key)).to_bytes()
                else:
                    failure.erase(key, batch)
                # Two `retry` commands at once must not queue it twice.
                fingerprint = digest(f"retry {key} {failure.at}".encode())
                priority = FIRST if is_limited else request.priority
                batch.entries.append(Entry(fingerprint, failure.slot, priority, payload))
            self.scheduler.apply(batch)
            count += len(some)
        if count and is_limited and self.run.status == "finished":  # They were queued before.
            self.scheduler.set_status("running")
        return count

    def reached_limit(self) -> str | None:
        """The setting that keeps the run from fetching any more, if one does."""
        stats, limits = read_counts(self.scheduler), self.scheduler.overview().terms.limits
        names = {"done": "max_pages", "items": "max_items"}
        return next((names[n] for n, most in limits.items() if stats.get(n, 0) >= most), None)

    def _reopen_hosts(self) -> None:
        notes = ((slot.name, read_record(slot.note)) for slot in self.scheduler.slots())
        paces = [SlotRecord(note.floor).pace(name) for name, note in notes if note.closed_until]
        changes = [
            Change("delete", robots.ROBOTS, origin)
            for origin, stored in self.scheduler.scan(robots.ROBOTS)
            if robots.Stored(*unpack(stored)).cause
        ]
        subjects = (subject for subject, _ in self.scheduler.scan(NOTES))
        changes += [Change("delete", NOTES, s) for s in subjects if s.startswith("down/")]
        changes += [
            Change("delete", RATE_LIMITS, slot) for slot, _ in self.scheduler.scan(RATE_LIMITS)
        ]
        self.scheduler.apply(Batch(changes=changes), paces)

    def pause(self) -> None:
        self._set_status("paused")

    def resume(self) -> None:
        self._set_status("running")

    def stop(self) -> None:
        self._set_status("stopped")

    def _set_status(self, status: Status) -> None:
        self._require_unfinished()
        self.scheduler.set_status(status)

    def _require_unfinished(self) -> None:
        if (run := self.run).status == "finished":
            raise UsageError(f"Run {run.id} of {self.spider_id} is finished.")

    def push(self, requests: Iterable[Request]) -> None:
        """Add start requests to the run. Their callbacks must be names."""
        self._require_unfinished()
        batch = Batch(announce=[trust.NAMED])
        for request in requests:
            # The worker that leases it moves it to its proper slot, which only a processor knows.
            start = request.with_trail(Trail(start=True, pushed=True, nonce=os.urandom(16)))
            batch.changes += trust.naming(start)
            batch.entries.append(Entry(b"", NO_SLOT, start.priority, start.to_bytes()))
        self.scheduler.apply(batch)
