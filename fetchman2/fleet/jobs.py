"""Crawls as rq jobs. A job holds a command line, and runs it in a fresh process.

rq's worker has imported ssl before a job could patch for gevent, and its timeouts end single
greenlets, so a crawl never runs inside it.
"""

import json
import logging
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import datetime
from pathlib import Path
from string import Template
from typing import Any

from croniter import croniter
from dateutil.tz import tzlocal
from redis import Redis, RedisError, exceptions
from rq import Queue, Retry, Worker, get_current_job
from rq.exceptions import StopRequested
from rq.job import JobStatus
from rq.scheduler import RQScheduler
from rq.serializers import JSONSerializer

from fetchman2.errors import FetchmanError, UsageError
from fetchman2.fleet.supervisor import HELPER_DONE, HELPER_FAILED, Errand
from fetchman2.secrets import MASK, is_secret, redact
from fetchman2.web.request import digest

log = logging.getLogger("fetchman2")

SCHEDULES = "fetchman2:schedules"  # Spider id: its schedule. A firing that differs is outdated.
REDIS_VARIABLE = "FETCHMAN2_REDIS"  # How the URL travels, since a payload must hold no password.
# Options of a database's URL that only sound like secrets.
_PLAIN_OPTIONS = re.compile(
    r"(?i)[?&](?:(?:ssl_?)?key|auth(?:source|mechanism)|target_session_attrs)=[^&]*"
)
_ALIVE = (JobStatus.QUEUED, JobStatus.STARTED, JobStatus.SCHEDULED)
_OUTAGES = (exceptions.ConnectionError, exceptions.TimeoutError, exceptions.ReadOnlyError)


class _Placeholders(Template):
    idpattern, braceidpattern = "(?!)", "[A-Za-z_][A-Za-z0-9_]*"  # Only the form ${NAME}.


@dataclass(frozen=True)
class Submission:
    command: list[str]  # The arguments of `fetchman2`.
    folder: str
    workers: int
    cron: str | None = None

    def check(self) -> None:
        for argument in self.command:
            name, equals, value = argument.removeprefix("--arg=").removeprefix("-a").partition("=")
            is_named_so = equals and "://" not in name and is_secret(name) and value
            is_web = re.search("(?i)https?://", argument)
            judged = argument if is_web else _PLAIN_OPTIONS.sub("&", argument)
            if (is_named_so or redact(judged) != judged) and "${" not in argument:
                shown = f"{name}={MASK}" if is_named_so else redact(argument)
                raise UsageError(
                    f"{shown} holds a secret, and a job is stored in the clear. Write '${{NAME}}' "
                    "in its place, and set the variable NAME here and on the workers."
                )
        if self.cron is not None:
            if not croniter.is_valid(self.cron):
                raise UsageError(f"{self.cron!r} is not a cron expression, such as '30 2 * * *'.")
            if any(argument.startswith(("--run-id", "--restart")) for argument in self.command):
                raise UsageError(
                    "Each firing is a run of its own: leave out --run-id and --restart."
                )

    def perform(self, errand: Errand) -> int:
        command = [_expanded(argument) for argument in self.command]
        return subprocess.call(
            [sys.executable, "-m", "fetchman2", *command],
            cwd=self.folder if os.path.isdir(self.folder) else None,
            env=os.environ | errand.as_variable(),
            stdin=subprocess.DEVNULL,
        )

    def ask(self, kind: str) -> dict[str, Any]:
        """Have the command check itself, or open its run, and say whose it is."""
        with tempfile.TemporaryDirectory() as folder:
            answer = Path(folder, "answer.json")
            status = self.perform(Errand(kind, answer_to=str(answer)))
            if not answer.exists():
                error = UsageError if status in (0, 2) else FetchmanError
                raise error("Nothing was submitted.")
            facts: dict[str, Any] = json.loads(answer.read_text())
        return facts


def _expanded(argument: str) -> str:
    template = _Placeholders(argument.replace("$$", "$$$$"))
    for name in template.get_identifiers():
        if name not in os.environ:
            raise UsageError(f"The command uses ${{{name}}}, but that variable is not set here.")
    return template.safe_substitute(os.environ)


def queue_on(redis: Redis, name: str) -> Queue:
    return Queue(name, redis, serializer=JSONSerializer, default_timeout=-1)


def submit(queue: Queue, submission: Submission) -> dict[str, Any]:
    """Open the run and queue its workers, or with a cron expression, schedule that."""
    submission.check()
    if submission.cron is None:
        return _launch(queue, submission)
    spider_id = submission.ask("check")["spider_id"]
    queue.connection.hset(SCHEDULES, spider_id, json.dumps(asdict(submission)))
    return {"spider_id": spider_id, "next": _schedule_next(queue, spider_id, submission)}


def unschedule(redis: Redis, spider_id: str) -> None:
    if not redis.hdel(SCHEDULES, spider_id):
        raise UsageError(f"{spider_id!r} has no schedule.")


def _launch(queue: Queue, submission: Submission) -> dict[str, Any]:
    """An unfinished run is joined, not doubled: only its missing workers are queued."""
    facts = submission.ask("open")
    facts["queued"] = 0
    for number in range(submission.workers if facts["run_id"] else 0):
        job_id = _job_id("work", facts["spider_id"], facts["run_id"], number)
        earlier = queue.fetch_job(job_id)
        if earlier is None or earlier.get_status() not in _ALIVE:
            if earlier is not None:
                earlier.delete()
            queue.enqueue(
                work_on, asdict(submission), facts["run_id"], job_id=job_id, retry=Retry(10),
                description=f"{facts['spider_id']}: worker {number + 1} of run {facts['run_id']}",
            )  # fmt: skip
            facts["queued"] += 1
    return facts


def _schedule_next(queue: Queue, spider_id: str, submission: Submission) -> str:
    moment: datetime = croniter(submission.cron, datetime.now(tzlocal())).get_next(datetime)
    queue.enqueue_at(
        moment, fire, asdict(submission), spider_id, retry=Retry(2), at_front=True,
        job_id=_job_id("fire", spider_id, submission, moment.timestamp()),
        description=f"{spider_id}: firing of {moment:%Y-%m-%d %H:%M}",
    )  # fmt: skip
    return moment.isoformat()


def _job_id(kind: str, *parts: object) -> str:
    return f"{kind}-{digest(repr(parts).encode()).hex()}"


def fire(fields: dict[str, Any], spider_id: str) -> None:
    """The job of one firing. It books the next one first, so a failure cannot end the schedule."""
    job = get_current_job()
    assert job is not None
    queue, submission = queue_on(job.connection, job.origin), Submission(**fields)
    while True:
        with suppress(*_OUTAGES):  # Each step is safe to repeat.
            current: Any = job.connection.hget(SCHEDULES, spider_id)
            if current is not None and json.loads(current) == fields:
                _schedule_next(queue, spider_id, submission)
                _launch(queue, submission)
            return
        time.sleep(1)


def work_on(fields: dict[str, Any], run_id: str) -> None:
    """The job of one worker. rq retries it if the process dies."""
    status = Submission(**fields).perform(Errand("job", run_id))
    if status in (HELPER_FAILED, 2) and (job := get_current_job()):
        job.retries_left = 0  # It ended in order, and would end the same way again.
    if status != HELPER_DONE:
        raise FetchmanError(f"The crawl ended with status {status}; see the worker's log.")


class _Worker(Worker):
    max_connection_wait_time = 5.0
    is_asked_to_stop = False

    def __init__(self, queue: Queue) -> None:
        # The job of a worker that has died is queued again only by the others' maintenance.
        super().__init__(
            [queue], connection=queue.connection, serializer=JSONSerializer,
            maintenance_interval=15, worker_ttl=30,
        )  # fmt: skip

    def handle_warm_shutdown_request(self) -> None:
        _Worker.is_asked_to_stop = True
        super().handle_warm_shutdown_request()  # type: ignore[no-untyped-call]

    def maintain_heartbeats(self, *arguments: Any, **options: Any) -> None:
        with suppress(*_OUTAGES):  # The crawl waits out an outage, so its worker must too.
            super().maintain_heartbeats(*arguments, **options)

    def unsubscribe(self) -> None:
        """Without waiting for the listening thread, which can take a minute."""
        if self.pubsub_thread:
            threading.Thread(target=self.pubsub_thread.stop, daemon=True).start()


def _queue_due_firings(queue: Queue) -> None:
    """Every worker does this, and takes rq's lock only for the moment when something is due.

    rq's own scheduler runs in one worker, dies with Redis, and is replaced many minutes later.
    """
    scheduler: Any = RQScheduler(
        [queue], queue.connection, logging_level=logging.WARNING, serializer=JSONSerializer
    )
    # On the scheduler's own connections: a job must not be forked with their lock taken.
    booked = queue_on(scheduler.connection, queue.name).scheduled_job_registry
    while True:
        with suppress(RedisError):
            if booked.get_jobs_to_schedule() and scheduler.acquire_locks():
                scheduler.enqueue_scheduled_jobs()
                scheduler.release_locks()
        time.sleep(1)


def work(queue: Queue, *, burst: bool) -> None:
    worker = _Worker(queue)  # It sets the connection's timeout, which the scheduler copies.
    if burst:
        worker.work(burst=True, with_scheduler=True)
        return
    threading.Thread(target=_queue_due_firings, args=(queue,), daemon=True).start()
    # rq's worker waits out an outage only while it is idle. Otherwise it quits.
    with suppress(StopRequested):
        while not worker.is_asked_to_stop:
            try:
                worker.work()
            except _OUTAGES as error:
                log.warning("Waiting for Redis: %s", error)
            if not worker.is_asked_to_stop:
                time.sleep(2)
                worker = _Worker(queue)
