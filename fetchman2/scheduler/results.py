"""What a run came to, read from its state."""

from itertools import islice

from fetchman2.result import Result, counted
from fetchman2.scheduler.contract import (
    ANSWERS,
    EXAMPLES,
    LOSSES,
    NOTES,
    RATE_LIMITS,
    REFUSALS,
    Scheduler,
    read_counts,
    read_stats,
)

MAX_NOTES = 10


def result_of(scheduler: Scheduler) -> Result:
    run, overview = scheduler.run(), scheduler.overview()
    assert run is not None
    result = Result(read_stats(scheduler), run.id, finished=run.status == "finished")
    if waiting := overview.waiting + overview.leased:
        result["waiting"] = waiting
    result.examples = {reason: url.decode() for reason, url in scheduler.scan(EXAMPLES)}
    notes = (text.decode() for _, text in scheduler.scan(NOTES))
    result.notes += sorted(islice(notes, MAX_NOTES))
    if more := sum(1 for _ in notes):
        result.notes.append(f"And so for {counted(more, 'more host')}: see the log.")
    result.problems += [text.decode() for _, text in scheduler.scan(LOSSES)]
    if result["fatal"]:
        result.problems.append(f"The crawl is incomplete by {counted(result['fatal'], 'failure')}.")
    if result["items_rejected"]:
        result.problems.append(f"A store refused {result['items_rejected']:,} items.")
    for host, refusals in read_counts(scheduler, REFUSALS).items():
        answers = int(scheduler.get(ANSWERS, host) or 0)
        # Refusals that retries overcame lost nothing.
        if result["failed"] and refusals >= 3 and refusals * 2 > answers:
            result.problems.append(f"{host} refused {refusals:,} of {answers:,} requests.")
    if result["failed/http_403"]:  # Some may date from before the limit was recognised.
        result.problems += [
            f"{host} limits the rate with HTTP 403, so the pages that failed with it may not be "
            "forbidden. `fetchman2 retry` asks for them again."
            for host, _ in islice(scheduler.scan(RATE_LIMITS), MAX_NOTES)
        ]
    return result
