"""Finds the answers in a WARC that has no index of ours, by reading all of it."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from fetchman2.archive import warc
from fetchman2.archive.recording import UNFINISHED, VARIANT_FIELD, Answer, key_of
from fetchman2.archive.scrub import scrub_request
from fetchman2.errors import Refused, UsageError
from fetchman2.secrets import showable
from fetchman2.web import urls
from fetchman2.web.outgoing import Outgoing
from fetchman2.web.redirects import is_redirect
from fetchman2.web.request import Request
from fetchman2.web.response import Response

log = logging.getLogger("fetchman2")


def answers_in(file: IO[bytes], path: Path, max_size: int) -> Iterator[tuple[Answer, str, bool]]:
    """Each with its payload's digest, and whether it holds that payload: a revisit does not."""
    for question, record in _exchanges(_records(file, path, max_size)):
        if record.http[0].split()[1:2] != [b"304"] and (key := _key(question, record.url)):
            # Without its "Z", a date sorts rightly whether or not it has a fraction.
            date = record.headers.get("WARC-Date", "").rstrip("Z")
            payload = record.headers.get("WARC-Payload-Digest", "")
            yield Answer(key, date, record.offset, 0), payload, record.type != "revisit"


def read_answer(file: IO[bytes], offset: int, request: Request, max_size: int) -> Response:
    record = warc.read_record(file, offset, max_size)
    response = record.response(request, max_size)
    response.truncated = bool(record.truncated)
    if record.truncated and not (request.allow_partial or is_redirect(response)):
        raise Refused("truncated", f"Only its start was recorded ({record.truncated})")
    return response


def _records(file: IO[bytes], path: Path, max_size: int) -> Iterator[warc.ArchiveRecord]:
    for found in warc.scan(file, max_size):
        if isinstance(found, warc.ArchiveRecord):
            yield found
        elif found.cut and path.suffix == UNFINISHED:
            return  # Its writer was killed before that page was done.
        elif found.offset == 0:
            raise UsageError(f"Cannot replay {path}: {showable(str(found))}.")
        else:
            log.warning("%s: %s. It is left out.", path, showable(str(found)))


def _exchanges(
    records: Iterator[warc.ArchiveRecord],
) -> Iterator[tuple[warc.ArchiveRecord | None, warc.ArchiveRecord]]:
    """Each answer, with its request if any. Tools write the two together, in either order."""
    question = answer = None
    for record in records:
        if record.type == "request":
            if answer and _belong_together(record, answer):
                yield record, answer
                answer = None
            else:
                question = record
        elif record.type in ("response", "revisit", "resource"):
            if answer:
                yield None, answer
            answer = record
            if question and _belong_together(question, answer):
                yield question, answer
                answer = None
            question = None
    if answer:
        yield None, answer


def _belong_together(question: warc.ArchiveRecord, answer: warc.ArchiveRecord) -> bool:
    named = question.headers.getall("WARC-Concurrent-To")
    return question.url == answer.url and (
        not named or answer.headers.get("WARC-Record-ID") in named
    )


def _key(question: warc.ArchiveRecord | None, url: str) -> bytes | None:
    try:
        request, variant = Request(url), ""
    except UsageError:  # Such as dns: records, and wget's log.
        return None
    if question is not None:
        first_line, request.headers, request.body = question.http
        request.method = first_line.partition(b" ")[0].decode("latin-1") or "GET"
        if variant := question.headers.get(VARIANT_FIELD, ""):
            request.url = urls.parse(url)  # A rendered request keeps its fragment.
    return key_of(scrub_request(Outgoing.of(request)), variant)
