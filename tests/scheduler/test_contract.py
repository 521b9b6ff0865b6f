"""The scheduler contract, step by step, on both back ends."""

import itertools
from contextlib import closing

import pytest
from support.services import wait_until

from fetchman2.scheduler.contract import (
    FAIR_TURN,
    STATS,
    WARM_SLOTS,
    Batch,
    Bookings,
    Change,
    Entry,
    Pace,
    Run,
    Terms,
)
from fetchman2.web.request import digest


def entry(name, slot="", priority=0, **options):
    return Entry(digest(name.encode()), slot, priority, name.encode(), **options)


def names(grant):
    return [lease.payload.decode() for lease in grant.leases]


class Member:
    def __init__(self, scheduler, name, **terms):
        self.scheduler, self.name, self.numbers = scheduler, name, itertools.count(1)
        assert scheduler.join(name, scheduler.run().generation, Terms(**terms))

    def exchange(self, want=0, batch=None, **turn):
        number = next(self.numbers)
        return self.scheduler.exchange(self.name, number, batch or Batch(), Bookings(want, **turn))

    def add(self, *entries, want=0, **turn):
        return self.exchange(want, Batch(entries=list(entries)), **turn)


@pytest.fixture
def scheduler(backend):
    with closing(backend.connect("news")) as connected:
        assert connected.begin(Run(1, "first", "", [], 0.0))
        yield connected


def test_a_dead_workers_requests_return_to_the_front(scheduler):
    dying = Member(scheduler, "a", lease=0.1)
    assert names(dying.add(entry("1"), entry("2"), entry("3"), want=2)) == ["1", "2"]
    other = Member(scheduler, "b", lease=0.1)
    wait_until(lambda: other.exchange().waiting == 3)
    grant = other.exchange(3)
    assert (names(grant), [lease.deaths for lease in grant.leases]) == (["1", "2", "3"], [1, 1, 0])


def test_a_commit_under_a_lapsed_lease_changes_nothing(scheduler):
    stale, live = Member(scheduler, "a"), Member(scheduler, "b")
    lease = stale.add(entry("1"), want=1).leases[0]
    scheduler.leave("a", died=True)
    assert names(live.exchange(1)) == ["1"]
    batch = Batch([lease.id], [entry("child")], [b"item"], changes=[Change("put", "s", "k", b"v")])
    assert stale.exchange(1, batch) is None
    overview = scheduler.overview()
    assert (overview.leased, overview.waiting, scheduler.get("s", "k")) == (1, 0, None)
    assert live.exchange().outbox_end == 0


def test_a_renewed_lease_is_never_reaped(scheduler):
    slow = Member(scheduler, "a", lease=0.1)
    slow.add(entry("1"), want=1)
    wait_until(lambda: (seen := scheduler.overview()).now > seen.workers["a"])
    other = Member(scheduler, "b", lease=60)
    scheduler.renew("a")
    assert names(other.exchange(1)) == []
    assert slow.exchange() is not None


def test_an_exchange_repeated_after_a_cut_connection_counts_once(scheduler):
    Member(scheduler, "a")
    batch = Batch(entries=[entry("1"), entry("2")], items=[b"item"], counts={(STATS, "n"): 1})
    first, second = (scheduler.exchange("a", 1, batch, Bookings(1)) for _ in range(2))
    assert first == second
    assert (scheduler.get(STATS, "n"), scheduler.overview().leased) == (b"1", 1)


def test_an_exchange_after_a_lost_one_is_refused(scheduler):
    Member(scheduler, "a")
    assert scheduler.exchange("a", 2, Batch(), Bookings()) is None


def test_a_double_acknowledgement_does_not_end_the_run_early_or_never(scheduler):
    member = Member(scheduler, "a")
    one, two = member.exchange(2, Batch(entries=[entry("1"), entry("2")], seeded=True)).leases
    assert not member.exchange(0, Batch([one.id, one.id])).drained
    assert not member.exchange(0, Batch([one.id])).drained
    assert member.exchange(0, Batch([two.id])).status == "finished"


def test_empty_is_not_finished_while_anything_is_seeding_leased_delayed_or_unexported(scheduler):
    assert scheduler.begin(Run(2, "second", "", ["out"], 0.0))
    a, b = Member(scheduler, "a"), Member(scheduler, "b")
    assert not b.exchange(1).drained
    lease = a.exchange(1, Batch(entries=[entry("1")], seeded=True)).leases[0]
    assert not b.exchange(1).drained
    assert not a.exchange(0, Batch([lease.id], [entry("2", delay=0.05)], [b"item"])).drained
    lease = wait_until(lambda: b.exchange(1).leases)[0]
    grant = b.exchange(0, Batch([lease.id]), claim=["export/0"])
    assert (grant.drained, grant.status) == (True, "running")
    assert scheduler.read_outbox("a", 0, 10) is None
    assert scheduler.read_outbox("b", 0, 10).items == [b"item"]
    assert scheduler.advance("b", 0, 1, b"mark", False, Batch())
    assert a.exchange().status == "running"
    assert scheduler.advance("b", 0, 1, b"mark", True, Batch())
    assert a.exchange().status == "finished"


def test_a_rediscovered_request_keeps_its_one_entry_and_a_retry_skips_deduplication(scheduler):
    member = Member(scheduler, "a")
    for round_ in range(3):
        member.add(*(entry(str(n))._replace(payload=b"%d-%d" % (n, round_)) for n in range(5)))
    grant = member.exchange(20)
    assert names(grant) == [f"{n}-0" for n in range(5)]
    assert scheduler.get(STATS, "duplicate") == b"10"
    retry = Batch([grant.leases[0].id], [Entry(b"", "", 0, b"0-0")])
    assert names(member.exchange(20, retry)) == ["0-0"]


def test_a_slot_runs_one_request_until_it_has_a_pace_and_then_up_to_its_limit(scheduler):
    a, b = Member(scheduler, "a"), Member(scheduler, "b", host_concurrency=3)
    assert len(a.add(*(entry(str(n), "host") for n in range(9)), want=9).leases) == 1
    assert len(a.exchange(1, paces=[Pace("host", 0, 0, b"open")]).leases) == 1
    assert len(b.exchange(9).leases) == 1
    assert len(b.exchange(9, releases={"host": 5}).leases) == 1  # It held only one.
    scheduler.leave("a")
    assert len(b.exchange(9).leases) == 2


def test_a_waiting_slot_blocks_no_other_and_slots_take_turns(scheduler):
    member = Member(scheduler, "a")
    paces = [Pace("slow", 60, 0, b"x"), Pace("x", 0, 0, b"x"), Pace("y", 0, 0, b"x")]
    entries = [entry(f"slow{n}", "slow", 9) for n in range(3)]
    entries += [entry(f"{slot}{n}", slot) for slot in "xy" for n in range(2)]
    member.add(*entries, paces=paces)
    served = [name for _ in range(6) for name in names(member.exchange(1))]
    assert served == ["slow0", "x0", "y0", "x1", "y1"]
    grant = member.exchange(1)
    assert 0 < grant.wake_at - grant.now <= 60


def serve_one_by_one(member, count):
    """The slots of so many leases, each of which has answered before the next is taken."""
    served, answered = [], {}
    for _ in range(count):
        (lease,) = member.exchange(1, **answered).leases
        served.append(slot := lease.permit.slot)
        answered = {"releases": {slot: 1}, "paces": [Pace(slot, 0, 0, b"x")]}
    return served


def test_a_slot_that_has_answered_goes_before_new_ones_of_its_priority(scheduler):
    member = Member(scheduler, "a")
    member.add(*(entry(f"{slot}{n}", slot) for slot in "xyz" for n in range(3)))
    member.add(entry("urgent", "u", 1), entry("later", "u", -1))
    assert "".join(serve_one_by_one(member, 11)) == "uxxxyyyzzzu"


def test_busy_slots_hold_a_new_one_back_for_a_bounded_time(scheduler):
    member = Member(scheduler, "a")
    member.add(*(entry(f"{slot}{n}", slot) for slot in "wxyz" for n in range(4 * FAIR_TURN)))
    served = serve_one_by_one(member, 4 * FAIR_TURN)
    assert [served.index(slot) <= n * FAIR_TURN for n, slot in enumerate("wxyz")] == [True] * 4
    assert sorted(served[-8:-4]) == list("wxyz")  # From then on they take turns.


def test_only_so_many_slots_stay_ahead_and_the_others_still_get_their_turn(scheduler):
    member, slots = Member(scheduler, "a"), [f"h{n}" for n in range(2 * WARM_SLOTS)]
    entries = [entry(f"{slot}/{n}", slot) for slot in slots for n in range(9)]
    member.add(*entries, paces=[Pace(slot, 0, 0, b"x") for slot in slots])
    served, releases = [], {}
    for _ in range(7 * FAIR_TURN):
        taken = [lease.permit.slot for lease in member.exchange(32, releases=releases).leases]
        served, releases = served + taken, dict.fromkeys(taken, 1)
    assert set(served) == set(slots)
    assert WARM_SLOTS <= len(set(served[-len(slots) :])) <= WARM_SLOTS + 3 * 32


def test_an_unused_turn_is_refunded(scheduler):
    member = Member(scheduler, "a", host_delay=60)
    permit = member.add(entry("1", "h"), entry("2", "h"), want=2).leases[0].permit
    assert names(member.exchange(1, releases={"h": 1}, refunds=[("h", permit.next_at)])) == ["2"]


def test_acquire_is_not_starved_by_a_full_queue(scheduler):
    hog, waiter = Member(scheduler, "a"), Member(scheduler, "b")
    hog.add(*(entry(str(n), "h") for n in range(4)), want=1)

    def gets_the_next_turn():
        assert waiter.exchange(acquire=["h"]).permits == []
        hog.exchange(1, releases={"h": 1})
        return waiter.exchange(acquire=["h"]).permits

    # Three tries, since a reservation can run out on a slow machine.
    assert any(gets_the_next_turn() for _ in range(3))


def test_after_two_deaths_only_the_request_that_ran_alone_is_blamed(scheduler):
    Member(scheduler, "seeder").add(entry("guilty"), entry("innocent"))
    for round_ in range(4):
        member = Member(scheduler, f"w{round_}")
        leases = member.exchange(2).leases
        member.exchange(alone=leases[0].id if round_ == 2 else 0)
        scheduler.leave(member.name, died=True)
    assert [lease.deaths for lease in Member(scheduler, "last").exchange(2).leases] == [3, 2]


def test_a_full_outbox_holds_back_leases_until_the_slowest_target_catches_up(scheduler):
    assert scheduler.begin(Run(2, "second", "", ["one", "two"], 0.0))
    member = Member(scheduler, "a", outbox_limit=2)
    batch = Batch(entries=[entry("1")], items=[b"a", b"b", b"c"])
    assert member.exchange(1, batch, claim=["export/0", "export/1"]).leases == []
    scheduler.advance("a", 0, 3, b"", False, Batch())
    assert member.exchange(1).leases == []
    scheduler.advance("a", 1, 2, b"", False, Batch())
    assert scheduler.read_outbox("a", 1, 9) == (2, b"", [b"c"])
    assert names(member.exchange(1)) == ["1"]


def test_news_reaches_others_once_and_roles_have_one_holder(scheduler):
    a, b = Member(scheduler, "a"), Member(scheduler, "b")
    assert a.exchange(0, Batch(announce=["jar"]), claim=["seed"]).roles == ["seed"]
    grant = b.exchange(claim=["seed"])
    assert (grant.news, grant.roles) == (["jar"], [])
    assert a.exchange(resign=["seed"]).news == []
    grant = b.exchange(claim=["seed"])
    assert (grant.news, grant.roles) == ([], ["seed"])


def test_a_seen_request_can_expire(scheduler):
    member = Member(scheduler, "a", revisit_after=0.5)
    assert member.add(entry("1"), entry("1")).waiting == 1
    wait_until(lambda: member.add(entry("1")).waiting == 2)


def test_a_new_run_clears_all_but_kept_state_and_touches_no_other_spider(backend, scheduler):
    with closing(backend.connect("news2")) as neighbour:
        assert neighbour.begin(Run(1, "other", "", [], 0.0))
        changes = [Change("put", "keep/x", "k", b"kept"), Change("put", "x", "k", b"\xff\0")]
        for each in (scheduler, neighbour):
            each.apply(Batch(entries=[entry("1")], changes=changes))
        old = Member(scheduler, "old")

        assert not scheduler.begin(Run(1, "racer", "", [], 1.0))
        assert scheduler.begin(Run(2, "second", "", [], 1.0))

        assert old.exchange() is None
        assert not scheduler.join("late", 1, Terms())
        assert (scheduler.get("keep/x", "k"), scheduler.get("x", "k")) == (b"kept", None)
        assert names(Member(scheduler, "new").add(entry("1"), want=9)) == ["1"]
        assert (neighbour.overview().waiting, dict(neighbour.scan("x"))) == (1, {"k": b"\xff\0"})
        assert backend.spiders() == ["news", "news2"]


def test_large_batches_and_spaces(scheduler):
    many = [str(n) for n in range(9000)]
    changes = [Change("put", "big", name, b"") for name in many]
    member = Member(scheduler, "a")
    grant = member.exchange(9000, Batch(entries=list(map(entry, many)), changes=changes))
    assert names(grant) == many
    assert sorted(key for key, _ in scheduler.scan("big")) == sorted(many)
    member.exchange(0, Batch([lease.id for lease in grant.leases]))
    assert scheduler.overview().leased == 0
