"""`--replay PATH`: a downloader that answers from WARC files, and never touches the network."""

import os
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import IO

from fetchman2.archive import recording
from fetchman2.archive.recording import UNFINISHED, Answer, key_of
from fetchman2.archive.scrub import scrub_request
from fetchman2.errors import Refused, UsageError
from fetchman2.extension import Crawl
from fetchman2.result import Result
from fetchman2.secrets import showable
from fetchman2.settings import Settings
from fetchman2.web import urls
from fetchman2.web.outgoing import Outgoing
from fetchman2.web.request import Request
from fetchman2.web.response import Response
from fetchman2.web.robots import RobotsRules

LACKING = "replay/lacking"  # A state space: the requests that the recording has no answer to.
MAX_LISTED = 10
MAX_OPEN_FILES = 64
_SUFFIXES = (".warc", ".warc.gz", ".arc", ".arc.gz")


class Recording:
    """Of several answers to one request, it gives the latest. A 304 is no answer."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        max_size: int = Settings.max_size,
        *,
        may_be_empty: bool = False,
    ) -> None:
        self._max_size = max_size
        self._open_files: dict[Path, IO[bytes]] = {}
        self._answers: dict[bytes, tuple[Path, Answer]] = {}
        self._payloads: dict[str, tuple[Path, Answer]] = {}  # By digest.
        self._revisits: dict[tuple[Path, int], str] = {}  # The digests that they refer to.
        for file in _archives(Path(path), may_be_empty):
            indexed = recording.read_index(file)
            for answer in self._read_through(file) if indexed is None else indexed:
                known = self._answers.get(answer.key)
                if known is None or answer.date >= known[1].date:
                    self._answers[answer.key] = file, answer
        if not (self._answers or may_be_empty):
            raise UsageError(f"Cannot replay {str(path)!r}: it holds no HTTP answer.")

    def _read_through(self, path: Path) -> Iterator[Answer]:
        from fetchman2.archive.foreign import answers_in  # Slow to import, and seldom needed.

        with _opened(path) as file:
            for answer, payload, has_it in answers_in(file, path, self._max_size):
                if not has_it:
                    self._revisits[path, answer.offset] = payload
                elif payload:
                    self._payloads[payload] = path, answer
                yield answer

    def answer(self, request: Request) -> Response | None:
        scrubbed, variant = scrub_request(Outgoing.of(request)), recording.variant_of(request)
        found = self._answers.get(key_of(scrubbed, variant))
        if found is None and variant:  # Other tools know of no sessions.
            found = self._answers.get(key_of(scrubbed, ""))
        if found is None:
            return None
        response = self._read(*found, request)
        if (payload := self._revisits.get((found[0], found[1].offset))) is not None:
            if payload not in self._payloads:
                return None
            response.content = self._read(*self._payloads[payload], request).content
        return response

    def _read(self, path: Path, answer: Answer, request: Request) -> Response:
        if path not in self._open_files:
            if len(self._open_files) >= MAX_OPEN_FILES:
                self.close()
            self._open_files[path] = _opened(path)
        file, max_size = self._open_files[path], request.max_size or self._max_size
        response = recording.read_indexed(file, answer, request, max_size)
        if response is None:
            from fetchman2.archive.foreign import read_answer

            response = read_answer(file, answer.offset, request, max_size)
        return response

    def close(self) -> None:
        while self._open_files:
            self._open_files.popitem()[1].close()


def is_recording(path: Path) -> bool:
    return path.is_dir() or path.name.lower().removesuffix(UNFINISHED).endswith(_SUFFIXES)


def _archives(path: Path, may_be_empty: bool) -> list[Path]:
    if path.is_file():
        return [path.absolute()]
    if not path.is_dir():
        raise UsageError(f"Cannot replay {str(path)!r}: there is no such file or folder.")
    files = sorted(f.absolute() for f in path.rglob("[!.]*") if f.is_file() and is_recording(f))
    if not (files or may_be_empty):
        raise UsageError(f"Cannot replay {str(path)!r}: it holds no .warc or .warc.gz file.")
    return files


def _opened(path: Path) -> IO[bytes]:
    if path.suffix == UNFINISHED and not path.exists():  # It has been finished meanwhile.
        path = path.with_suffix("")
    try:
        return path.open("rb")
    except OSError as error:
        raise UsageError(f"Cannot replay {path}: {error.strerror}.") from None


class ReplayDownloader:
    offline = True

    def __init__(self, path: str, max_size: int) -> None:
        self._recording = Recording(path, max_size)  # A bad file is refused before a run begins.
        self._robots = lru_cache(maxsize=1024)(self._recorded_robots)

    def open(self, crawl: Crawl) -> None:
        self._crawl = crawl

    def download(self, request: Outgoing) -> Response:
        if (response := self._recording.answer(request)) is not None:
            return response
        obeys = self._crawl.settings.obey_robots and request.obey_robots
        if obeys and not self._robots(urls.origin_of(request.url)).allows(request.url):
            raise Refused("robots", "robots.txt disallows it")  # Which is why it was not recorded.
        body = scrub_request(request).body[:200].decode(errors="replace")
        shown = showable(f"{request.method} {request.url} {body}".strip()).encode()
        self._crawl.state.detached.put(LACKING, request.fingerprint().hex(), shown)
        raise Refused("not_recorded", "It is not in the recording")

    def _recorded_robots(self, origin: str) -> RobotsRules:
        found = self._recording.answer(Request(f"{origin}/robots.txt"))
        content = found.content if found is not None and found.status_code == 200 else b""
        return RobotsRules(content, self._crawl.settings.user_agent)

    def close(self) -> None:
        self._recording.close()


class LackReport:
    def review(self, crawl: Crawl, result: Result) -> None:
        lacking = (request.decode() for _, request in crawl.state.scan(LACKING))
        if listed := sorted(islice(lacking, MAX_LISTED)):
            count = len(listed) + sum(1 for _ in lacking)
            lines = [f"The recording lacks {count:,} of the requests:", *listed]
            result.problems.append("\n  ".join(lines + ["..."] * (count > len(listed))))
