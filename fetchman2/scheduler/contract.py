"""What a scheduler must do. Each method is one atomic step; policy lives above it.

Times are seconds on the scheduler's own clock, which never goes back, so workers' clocks need not
agree.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol, Self, TypeVar

from fetchman2.errors import SchedulerError
from fetchman2.packing import unpack

FORMAT_VERSION = 1
NO_SLOT = ""  # Requests that reach no server: no delay and no limit.
SUSPECT_DEATHS = 2  # From this many on, a death counts only against a request that ran alone.
BATCH_BYTES = 8 * 1024 * 1024
RESERVATION = 0.25  # How long a refused `acquire` keeps queued requests off its slot.
# Within a priority, slots that have answered go first, while their connections are open. At every
# FAIR_TURN-th exchange of a worker, those that have waited longest join them, and all but
# WARM_SLOTS of them go to the back.
FAIR_TURN, WARM_SLOTS = 13, 256

# The state spaces that several modules use.
KEPT = "keep/"  # Those with this prefix outlive their run.
STATS = "stats"  # The run's counters.
STAT_VALUES = "stats/values"  # The stats that were set to something other than a whole number.
PAST = KEPT + "runs"  # Earlier runs' ids; and under "", the stats of the last that finished.
FAILED = "failed"  # The failure list.
LAST_FAILED = KEPT + FAILED  # That of the run before.
LOSSES = "losses"  # What has become of outputs that are incomplete, by name.
REJECTED = "rejected"  # Dropped and refused items: key -> [reason, item].
UNIQUE, DUPLICATES = "unique", "duplicates"  # See `Batch.unique_items`.
EXAMPLES = "examples"  # One URL for each reason to turn a request away.
NOTES = "notes"  # What the summary has to say of hosts, by subject.
RATE_LIMITS = "rate_limits"  # Until when a 403 means 429, by slot.
ANSWERS, REFUSALS = "answers", "refusals"  # Counts by slot.
HISTORY, RECENT = "history", "recent"  # Progress and the latest items, for the dashboard.

T = TypeVar("T")
Status = Literal["running", "paused", "stopped", "finished"]


class Run(NamedTuple):
    """One crawl of a spider, from its start requests to its end."""

    generation: int  # Counts a spider's runs from 1.
    id: str
    signature: str  # The arguments and outputs that it was begun with.
    targets: list[str]
    started: float
    status: Status = "running"


class Terms(NamedTuple):
    """The settings that bind the whole fleet. The worker that joined last sets them."""

    lease: float = 30.0
    host_delay: float = 0.0
    host_concurrency: int = 8
    limits: dict[str, int] = {}
    revisit_after: float = 0.0
    outbox_limit: int = 10_000
    stay_up: bool = False


class Entry(NamedTuple):
    """A request to queue."""

    fingerprint: bytes  # 16 bytes; or empty, to skip de-duplication.
    slot: str
    priority: int
    payload: bytes
    delay: float = 0.0
    front: bool = False  # Ahead of its equals, for a request that had reached the front before.


class Change(NamedTuple):
    """A write to the shared state."""

    operation: Literal["put", "add", "delete"]  # "add" writes only if the key is absent.
    space: str
    key: str
    value: bytes = b""


@dataclass(slots=True)
class Batch:
    """Everything here is committed together or not at all."""

    done: list[int] = field(default_factory=list)  # Lease ids. An unknown one is ignored.
    # A fingerprint that was seen before is counted as "duplicate", and not queued.
    entries: list[Entry] = field(default_factory=list)
    items: list[bytes] = field(default_factory=list)
    # (key, items): into the outbox if the key is new, or else moved from the "items"
    # count to "items_dropped" and kept in the space DUPLICATES.
    unique_items: list[tuple[str, list[bytes]]] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    counts: defaultdict[tuple[str, str], int] = field(default_factory=lambda: defaultdict(int))
    announce: list[str] = field(default_factory=list)  # Names for other workers' `Grant.news`.
    seeded: bool = False


class Pace(NamedTuple):
    """A slot's new delay."""

    slot: str
    delay: float  # Applies where it exceeds `host_delay`.
    pause: float  # No turn for this long from now.
    note: bytes  # The policy's own record. Until a slot has one, it runs one request at a time.


@dataclass(slots=True)
class Bookings:
    """A worker's side of an exchange, beside its batch."""

    want: int = 0
    releases: dict[str, int] = field(default_factory=dict)  # Permits given back, by slot.
    # (slot, Permit.next_at): nothing was sent, so the delay is undone unless a later turn began.
    refunds: list[tuple[str, float]] = field(default_factory=list)
    paces: list[Pace] = field(default_factory=list)
    acquire: list[str] = field(default_factory=list)  # Permits wanted without a queued request.
    claim: list[str] = field(default_factory=list)  # Roles: each has one holder at a time.
    resign: list[str] = field(default_factory=list)
    alone: int = 0  # The lease that runs alone from now on, if any.


class Permit(NamedTuple):
    """The right to send one request to a slot, now."""

    slot: str
    next_at: float  # When the slot's next request may start.
    note: bytes


class Lease(NamedTuple):
    """A request in a worker's hands, until it is done or the worker is gone."""

    id: int
    deaths: int  # How many workers were lost while they held it.
    payload: bytes
    permit: Permit


class Grant(NamedTuple):
    """The scheduler's side of an exchange."""

    now: float
    status: Status
    leases: list[Lease]
    permits: list[Permit]
    roles: list[str]  # Those of `Bookings.claim` that the worker holds.
    news: list[str]  # What other workers announced since this one's last exchange.
    wake_at: float  # When a delay next ends; 0 if none is running.
    waiting: int
    outbox_end: int  # How many items have entered the outbox in this run.
    seeded: bool
    drained: bool  # Nothing is left but to export.


class Delivery(NamedTuple):
    """The next items for one output."""

    position: int  # How many items the target has taken before these.
    checkpoint: bytes
    items: list[bytes]


class SlotState(NamedTuple):
    """How one slot stands."""

    name: str
    active: int
    next_at: float
    delay: float
    note: bytes


class Overview(NamedTuple):
    """The size of a run's queue, and its workers."""

    now: float
    terms: Terms
    waiting: int  # Delayed ones included.
    delayed: int
    leased: int
    unexported: int
    seeded: bool
    workers: dict[str, float]  # When each one's lease ends.


class StateReader(Protocol):
    """The part of a scheduler that reads the shared state."""

    def get(self, space: str, key: str) -> bytes | None:
        """A committed value. A count reads as decimal digits."""

    def scan(self, space: str) -> Iterator[tuple[str, bytes]]:
        """All of a space, lazily, in no set order."""


class Scheduler(StateReader, Protocol):
    """Holds a run's queue, state and outbox. Implement it to keep them somewhere new.

    It has the methods of `StateReader` too. Raise SchedulerError for any failure. A call that the
    connection cut must be safe to repeat.
    """

    patience: float  # Seconds to wait out an outage before failing.

    @property
    def location(self) -> str:
        """Where it keeps its data, fit to show."""

    def has(self, spider_id: str) -> bool:
        """Whether anything of this spider is stored here."""

    def connect(self, spider_id: str) -> Self:
        """A twin with a connection of its own to this spider's data."""

    def spiders(self) -> list[str]:
        """The ids of the spiders stored here."""

    def discard(self, spider_id: str) -> None:
        """Put all of a spider's data out of the way. Called only after DamagedState."""

    def close(self) -> None:
        """Release the connection. Safe to call twice."""

    def run(self) -> Run | None:
        """The spider's latest run. Call it first: state in a newer format is refused by then."""

    def begin(self, run: Run) -> bool:
        """Replace the run before it and all but its kept state, unless someone else has."""

    def set_status(self, status: Status) -> None:
        """Nothing is leased unless the status is "running"."""

    def join(self, worker: str, generation: int, terms: Terms) -> bool:
        """Begin a worker's lease. False if that run has been replaced."""

    def renew(self, worker: str) -> None:
        """Extend a worker's lease, unless it has been taken away."""

    def leave(self, worker: str, *, died: bool = False) -> None:
        """Put back a worker's requests, at the front, and free its permits and roles."""

    def exchange(self, worker: str, number: int, batch: Batch, bookings: Bookings) -> Grant | None:
        """Remove lapsed workers, commit the batch, and lease more.

        `number` counts the worker's exchanges from 1; a repeat gets the same grant again.
        Returns None, and changes nothing, if the worker was removed or an exchange is missing.
        The status becomes "finished" once the run is drained and every target is sealed.
        """

    def apply(self, batch: Batch, paces: list[Pace] | None = None) -> None:
        """Commit from outside the fleet. A queued entry reopens a finished run."""

    def read_outbox(self, worker: str, target: int, limit: int) -> Delivery | None:
        """A target's next items, up to `limit` or the one that passes BATCH_BYTES.

        None unless the worker holds its role, `export/<target>`.
        """

    def advance(
        self, worker: str, target: int, position: int, checkpoint: bytes, sealed: bool, batch: Batch
    ) -> bool:
        """Record a target's progress, and drop what every target has. False without the role.

        `sealed` says that its output is complete up to here. The batch is committed only if
        the position moves.
        """

    def overview(self) -> Overview:
        """The size of everything, in constant time."""

    def slots(self) -> Iterator[SlotState]:
        """Every slot that the run has used, lazily."""


def read_counts(state: StateReader, space: str = STATS) -> dict[str, int]:
    return {key: count for key, value in sorted(state.scan(space)) if (count := int(value))}


def read_stats(state: StateReader) -> dict[str, Any]:
    return {key: unpack(stored) for key, stored in state.scan(STAT_VALUES)} | read_counts(state)


def previous_stats(state: StateReader) -> tuple[str | None, dict[str, int]]:
    """The id and the stats of the last run that finished before the current one."""
    run_id, stats = unpack(stored) if (stored := state.get(PAST, "")) else (None, {})
    return run_id, stats


class DamagedState(SchedulerError):
    def __init__(self, where: str, cause: object) -> None:
        super().__init__(
            f"The crawl's state in {where} is damaged ({cause}). "
            "Add --restart to discard it and begin again; stored items stay."
        )


def in_batches(values: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    """Of at most a thousand, and not much over BATCH_BYTES."""
    batch, size = list[T](), 0
    for value in values:
        batch.append(value)
        if (size := size + size_of(value)) >= BATCH_BYTES or len(batch) == 1000:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def export_role(target: int) -> str:
    return f"export/{target}"


def require_known_format(version: int, where: str) -> None:
    if version > FORMAT_VERSION:
        raise SchedulerError(
            f"{where} holds state in format {version}, and this fetchman2 reads up to "
            f"{FORMAT_VERSION}. Upgrade fetchman2."
        )
