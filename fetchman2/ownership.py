"""A run belongs to one program and its limits, whoever else has a processor with the same id."""

import os
import sys
from pathlib import Path
from typing import NamedTuple, Self

from fetchman2.errors import UsageError
from fetchman2.packing import pack, unpack
from fetchman2.processor.base import BaseProcessor, states_its_id
from fetchman2.scheduler.contract import Batch, Change, Run, Scheduler
from fetchman2.scheduler.workers import is_dead_neighbour
from fetchman2.settings import Settings
from fetchman2.web import urls
from fetchman2.web.request import Request, digest

OWNER = "owner"  # The state space.
LIMITS = ("max_pages", "max_items", "max_depth")
MAX_HOSTS = 100


class Program(NamedTuple):
    path: str
    relative_path: str
    code: bytes
    hosts: list[str]  # Those that can be known without running it.
    has_own_id: bool

    @classmethod
    def of(cls, processor: BaseProcessor) -> Self:
        file = getattr(sys.modules.get(type(processor).__module__), "__file__", None) or ""
        code = digest(Path(file).read_bytes()) if os.path.isfile(file) else b""
        hosts = set(processor.named_hosts)
        if isinstance(processor.start_requests, list | tuple | str | Request):
            hosts.update(urls.host_of(s.url) for s in processor.seeds() if type(s.url) is str)
        path, relative = (os.path.abspath(file), os.path.relpath(file)) if file else ("", "")
        return cls(path, relative, code, sorted(hosts)[:MAX_HOSTS], states_its_id(processor))

    def may_be(self, other: "Program") -> bool:
        """It may have been edited, or moved, or be on another machine, or even all of these."""
        if self.path == other.path or self.code == other.code:
            return True
        if self.hosts and other.hosts:
            has_its_name = Path(self.path).name == Path(other.path).name
            shares_a_host = not set(self.hosts).isdisjoint(other.hosts)
            return shares_a_host and (self.has_own_id or has_its_name)
        return self.has_own_id or self.relative_path == other.relative_path


class Owner:
    def __init__(self, processor: BaseProcessor, settings: Settings) -> None:
        self._program = Program.of(processor)
        self._limits = {name: getattr(settings, name) for name in LIMITS}

    def record(self, scheduler: Scheduler) -> None:
        stored = pack([list(self._program), self._limits])
        scheduler.apply(Batch(changes=[Change("put", OWNER, "", stored)]))

    def require_own(self, scheduler: Scheduler, run: Run) -> None:
        if (stored := scheduler.get(OWNER, "")) is None:
            return
        described, limits = unpack(stored)
        if not self._program.may_be(owner := Program(*described)):
            raise UsageError(
                f"The unfinished run {run.id} belongs to {owner.path or 'another program'}, whose "
                "processor has the same id. Give this one a spider_id of its own. If it is the "
                "same program, moved and changed, state the present id as its spider_id."
            )
        for name, own in self._limits.items():
            theirs = limits.get(name)
            is_tighter = own is not None and (theirs is None or own < theirs)
            if own != theirs and (is_tighter or _has_workers(scheduler)):
                raise UsageError(
                    f"The unfinished run {run.id} has {name}={theirs}, and {name}={own} would "
                    "change that for all its workers. Give the same to go on with it. For a trial "
                    "beside it, add -a spider_id=trial. Or add --restart to discard its queue."
                )


def _has_workers(scheduler: Scheduler) -> bool:
    seen = scheduler.overview()
    return any(ends > seen.now and not is_dead_neighbour(w) for w, ends in seen.workers.items())
