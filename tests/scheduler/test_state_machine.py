"""Random histories, checked against a plain model of the contract."""

import itertools
from collections import Counter

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from fetchman2.scheduler.contract import STATS, Batch, Bookings, Entry, Pace, Run, Terms
from fetchman2.web.request import digest

LIMIT, SLOTS, OUTBOX_LIMIT = 2, ["a", "b", "c"], 6
seats = st.integers(0, 2)
children = st.lists(
    st.tuples(st.integers(0, 40), st.sampled_from(SLOTS), st.integers(-1, 1)), max_size=5
)


class Contract(RuleBasedStateMachine):
    backend = None
    spiders = itertools.count()

    def __init__(self):
        super().__init__()
        self.scheduler = self.backend.connect(f"spider{next(self.spiders)}")
        self.scheduler.begin(Run(1, "run", "", ["out"], 0.0))
        self.scheduler.apply(Batch(), [Pace(slot, 0, 0, b"open") for slot in SLOTS])
        self.seen, self.duplicates, self.seeded = set(), 0, False
        self.queues = {slot: [] for slot in SLOTS}  # (payload, priority), oldest first.
        self.outbox, self.unique, self.exported = [], set(), 0
        self.names, self.numbers, self.held, self.exporter = {}, {}, {}, None
        self.serial = itertools.count()
        for seat in range(3):
            self.hire(seat)

    def teardown(self):
        self.scheduler.close()

    def hire(self, seat):
        self.names[seat], self.numbers[seat], self.held[seat] = f"w{next(self.serial)}", 0, []
        terms = Terms(lease=600, host_concurrency=LIMIT, outbox_limit=OUTBOX_LIMIT)
        assert self.scheduler.join(self.names[seat], 1, terms)

    def active(self):
        return Counter(slot for held in self.held.values() for _, slot, _, _ in held)

    @rule(
        seat=seats, finish=st.integers(0, 3), new=children, want=st.integers(0, 5),
        unique=st.none() | st.sampled_from("xy"), claim=st.booleans(), repeat=st.booleans(),
        seeded=st.booleans(),
    )  # fmt: skip
    def exchange(self, seat, finish, new, want, unique, claim, repeat, seeded):
        finished, self.held[seat] = self.held[seat][:finish], self.held[seat][finish:]
        batch = Batch([lease for lease, *_ in finished], seeded=seeded)
        batch.items = [payload for _, _, payload, _ in finished]
        self.outbox += batch.items
        self.seeded |= seeded
        if unique:
            batch.unique_items = [(unique, [unique.encode()])]
            self.outbox += [] if unique in self.unique else [unique.encode()]
            self.unique.add(unique)
        for number, slot, priority in new:
            payload = b"%d" % number
            batch.entries.append(Entry(digest(payload), slot, priority, payload))
            self.duplicates += number in self.seen
            self.queues[slot] += [] if number in self.seen else [(payload, priority)]
            self.seen.add(number)
        turn = Bookings(want, dict(Counter(slot for _, slot, _, _ in finished)))
        turn.claim = ["export/0"] if claim else []
        self.numbers[seat] += 1

        for _ in range(1 + repeat):
            grant = self.scheduler.exchange(self.names[seat], self.numbers[seat], batch, turn)

        if claim and self.exporter is None:
            self.exporter = seat
        assert bool(grant.roles) == (claim and self.exporter == seat)
        self.check_leases(seat, grant, want)
        idle = not any(self.queues.values()) and not self.active()
        assert grant.drained == (idle and self.seeded)

    def check_leases(self, seat, grant, want):
        def free():
            return [slot for slot in SLOTS if self.queues[slot] and self.active()[slot] < LIMIT]

        for lease in grant.leases:
            slot = lease.permit.slot
            assert slot in free()
            best = max(self.queues[slot], key=lambda waiting: waiting[1])  # The oldest of them.
            assert lease.payload == best[0]
            assert best[1] == max(p for name in free() for _, p in self.queues[name])
            self.queues[slot].remove(best)
            self.held[seat].append((lease.id, slot, *best))
        if len(self.outbox) - self.exported >= OUTBOX_LIMIT:
            assert not grant.leases
        else:
            assert len(grant.leases) == want or (len(grant.leases) < want and not free())

    @rule(seat=seats, died=st.booleans())
    def lose_a_worker(self, seat, died):
        name, number = self.names[seat], self.numbers[seat]
        self.scheduler.leave(name, died=died)
        late = Batch([lease for lease, *_ in self.held[seat]], items=[b"late"])
        assert self.scheduler.exchange(name, number + 1, late, Bookings(1)) is None
        for _, slot, payload, priority in reversed(self.held[seat]):
            self.queues[slot].insert(0, (payload, priority))
        self.exporter = None if self.exporter == seat else self.exporter
        self.hire(seat)

    @rule(seat=seats, limit=st.integers(1, 4), crash=st.booleans())
    def export(self, seat, limit, crash):
        delivery = self.scheduler.read_outbox(self.names[seat], 0, limit)
        if seat != self.exporter:
            assert delivery is None
            assert not self.scheduler.advance(self.names[seat], 0, 0, b"", False, Batch())
            return
        assert delivery.position == self.exported == int(delivery.checkpoint or 0)
        assert delivery.items == self.outbox[self.exported :][:limit]
        if not crash:
            self.exported += len(delivery.items)
            mark = b"%d" % self.exported
            assert self.scheduler.advance(self.names[seat], 0, self.exported, mark, False, Batch())

    @invariant()
    def everything_is_accounted_for(self):
        overview = self.scheduler.overview()
        assert overview.waiting == sum(map(len, self.queues.values()))
        assert overview.leased == self.active().total()
        assert overview.unexported == len(self.outbox) - self.exported
        assert (
            +Counter({slot.name: slot.active for slot in self.scheduler.slots()}) == self.active()
        )
        assert int(self.scheduler.get(STATS, "duplicate") or 0) == self.duplicates


def test_random_histories_keep_the_contract(backend):
    machine = type("OnThisBackend", (Contract,), {"backend": backend})
    run_state_machine_as_test(machine, settings=settings(max_examples=30, stateful_step_count=40))
