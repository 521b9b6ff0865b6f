"""A sick host's course, in its slot's record: paused, probed, and well again or given up."""

import logging

from fetchman2.fetch.pacing import Pacer, calmed
from fetchman2.fetch.permit import HeldPermit
from fetchman2.fetch.slots import SlotRecord, Symptom
from fetchman2.scheduler.client import SchedulerClient
from fetchman2.scheduler.contract import STATS
from fetchman2.secrets import showable
from fetchman2.settings import Settings

log = logging.getLogger("fetchman2")
DOUBTFUL_WAIT = 30  # Times `retry_delay`, for a host that may never have done better.


class Spells:
    def __init__(self, client: SchedulerClient, settings: Settings, pacer: Pacer) -> None:
        self._client = client
        self._settings = settings
        self._pacer = pacer

    def begin(self, permit: HeldPermit, symptom: Symptom, is_certain: bool, asked: float) -> None:
        log.warning(
            "%s seems sick (%s). Its pages wait, and spend no retries.",
            permit.slot,
            showable(symptom.cause),
        )
        self._client.batch.counts[STATS, "sick_spells"] += 1
        record = calmed(permit.record)._replace(
            penalty=min(permit.record.penalty, self._settings.retry_delay),
            cause=symptom.cause,
            symptom=symptom,
            is_certain=is_certain,
            probed_at=self._client.now(),
        )
        self.go_on(permit.slot, record, asked)

    def go_on(self, slot: str, record: SlotRecord, asked: float = 0.0) -> None:
        """Set the time of the next probe, or else end the wait."""
        symptom, settings, now = record.symptom, self._settings, self._client.now()
        assert symptom is not None
        unit, limit = settings.retry_delay, settings.max_defer
        # The time for which a run was stopped is no time waited.
        waited = record.deferred + min(now - record.probed_at, record.interval + settings.timeout)
        # A redirect costs a site next to nothing, so it is not asked ever more seldom.
        interval = min(max(waited, unit) / 4, unit if symptom.address else 30 * unit)
        record = record._replace(
            deferred=waited, probes=record.probes + 1, probed_at=now, interval=max(interval, asked)
        )
        pause = record.interval
        if not (record.is_certain or symptom.is_outage):
            if waited >= min(DOUBTFUL_WAIT * unit, limit):
                log.warning("No page of %s does better, so they fail one by one.", slot)
                record, pause = SlotRecord(record.floor, is_tolerated=True), 0.0
        elif waited + asked >= limit:
            cause = f"{symptom.cause}, and max_defer ({limit:g} s) is spent"
            until, pause = now + max(limit, asked), 0.0
            record = record._replace(floor=0.0, interval=0.0, closed_until=until, cause=cause)
            advice = "Its pages are on the failure list, for `fetchman2 retry`."
            self._pacer.tell(f"down/{slot}", f"{slot} was given up: {cause}. {advice}")
        self._pacer.record(slot, record, pause, is_bad_news=True)

    def end(self, permit: HeldPermit) -> None:
        record, slot = permit.record, permit.slot
        assert record.symptom is not None
        penalty = max(record.penalty, self._settings.retry_delay / 10)  # So that it starts slowly.
        well = SlotRecord(record.floor, penalty, cause=record.symptom.cause)
        self._pacer.record(slot, well, is_bad_news=True)  # Last, to outrank this probe's booking.
        seconds = max(record.deferred + record.interval, 1)
        self._pacer.tell(
            f"sick/{slot}",
            f"{slot} was sick for {seconds:,.0f} s ({well.cause}), and is well again.",
        )
