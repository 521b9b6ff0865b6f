"""Tells one program from another whose processor has the same id."""

import os
import sys
from pathlib import Path
from typing import NamedTuple, Self

from fetchman2.processor.base import BaseProcessor
from fetchman2.web import urls
from fetchman2.web.request import Request, digest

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
        return cls(path, relative, code, sorted(hosts)[:MAX_HOSTS], bool(processor.spider_id))

    def may_be(self, other: "Program") -> bool:
        """It may have been edited, or moved, or be on another machine, or even all of these."""
        if self.path == other.path or self.code == other.code:
            return True
        if self.hosts and other.hosts:
            has_its_name = Path(self.path).name == Path(other.path).name
            shares_a_host = not set(self.hosts).isdisjoint(other.hosts)
            return shares_a_host and (self.has_own_id or has_its_name)
        return self.has_own_id or self.relative_path == other.relative_path
