"""`--learn`: holds a host's first pages back as a sample, and learns its templates from them."""

import json
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, replace

from fetchman2.content import Template, Templates, extract, learn_templates
from fetchman2.content.tree import parse
from fetchman2.errors import Skip
from fetchman2.extension import Crawl, Hook
from fetchman2.packing import pack, unpack
from fetchman2.result import Result, counted
from fetchman2.web import urls
from fetchman2.web.request import Request
from fetchman2.web.response import Response

SAMPLE = "sample"  # The reason under which a page is skipped the first time.
SAMPLE_SIZE = 60
_LEAST_PROOFS = 3
_KEPT_HEADERS = ("content-type", "date", "etag", "last-modified", "link", "x-robots-tag")
_ANSWERS = "harvest/sample/"  # With the host: a URL -> its answer.
_WAITING = "harvest/sample_requests"  # By URL.
_SIZES = "harvest/sample_sizes"  # Counts by host.
_CLOSED = "harvest/sample_closed"
_LEARNED = "harvest/templates"  # By host.


class Learner(Hook):
    """The sample's pages become rows at the end of the run, without a second download."""

    def open(self, crawl: Crawl) -> None:
        self._crawl, self._state = crawl, crawl.state
        self._known: dict[str, Templates] = {}

    def prepare(self, response: Response) -> None:
        """Raises Skip if the page joins the sample."""
        host, state, attempt = urls.host_of(response.url), self._state, self._crawl.attempt
        if self.templates_for(response.url) is not None:
            return
        assert attempt is not None
        if int(state.get(_SIZES, host) or 0) < SAMPLE_SIZE and state.get(_CLOSED, "") is None:
            headers = [
                pair for pair in response.headers.pairs() if pair[0].lower() in _KEPT_HEADERS
            ]
            answer = pack([list(map(list, headers)), zlib.compress(response.content, 1)])
            state.put(_ANSWERS + host, response.request.url, answer)
            state.put(_WAITING, response.request.url, attempt.as_queued().to_bytes())
            state.increment(_SIZES, host)
            raise Skip(SAMPLE)
        with self._crawl.waiting(), self._crawl.lock(f"harvest/learn/{host}"):
            if self.templates_for(response.url) is None:
                sample = sorted(state.scan(_ANSWERS + host))
                learned = confirmed_templates([_answer(Request(u), a).text for u, a in sample])
                packed = json.dumps(list(map(asdict, learned))).encode()
                state.detached.put(_space(self._crawl), host, packed)
                self._crawl.commit()

    def templates_for(self, url: str) -> Templates | None:
        host = urls.host_of(url)
        if host not in self._known and (stored := self._state.get(_space(self._crawl), host)):
            self._known[host] = Templates(Template(**rules) for rules in json.loads(stored))
        return self._known.get(host)

    def last_requests(self) -> Iterator[Request]:
        self._state.put(_CLOSED, "", b"")
        for url, stored in self._state.scan(_WAITING):
            self._state.delete(_WAITING, url)
            request = Request.from_bytes(stored)
            request.duplicate_remove = False
            yield request

    def before_request(self, request: Request) -> Response | None:
        if request.duplicate_remove:
            return None
        stored = self._state.get(_ANSWERS + urls.host_of(request.url), request.url)
        return _answer(request, stored) if stored else None

    def review(self, crawl: Crawl, result: Result) -> None:
        for host, stored in sorted(crawl.state.scan(_space(crawl))):
            rules = [template["content"] for template in json.loads(stored)]
            result.notes.append(
                f"{host}: {counted(len(rules), 'template')} confirmed: {', '.join(rules)}"
                if rules
                else f"{host}: no template was confirmed, so each page was read by itself."
            )


def _space(crawl: Crawl) -> str:
    """Incremental runs keep to the first one's templates, so that their rows are alike."""
    return "keep/" * crawl.settings.incremental + _LEARNED


def _answer(request: Request, stored: bytes) -> Response:
    headers, compressed = unpack(stored)
    return Response(request, 200, list(map(tuple, headers)), zlib.decompress(compressed))


def confirmed_templates(pages: list[str]) -> list[Template]:
    """Learn from two thirds of the pages, and keep the templates that do well on the rest."""
    held_out = pages[::3]
    if len(held_out) < _LEAST_PROOFS:
        return []
    kept = list(learn_templates(page for number, page in enumerate(pages) if number % 3))
    whole = Templates([Template("//body")])
    texts = {page.text for html in pages if (page := whole.extract(html, whole=False))}
    spread = Counter(line for text in texts for line in set(text.splitlines()))
    frame = {line for line, count in spread.items() if count > max(2, len(texts) / 3)}
    while True:  # Where a template is dropped, the next one gets its pages.
        verdicts: dict[Template, list[bool]] = {template: [] for template in kept}
        for html in held_out:
            root = parse(html)
            if template := next((one for one in kept if one.locate(root)), None):
                verdicts[template].append(_does_well(template, html, frame))
        good = [t for t in kept if sum(verdicts[t]) >= max(_LEAST_PROOFS, 0.8 * len(verdicts[t]))]
        if good == kept:
            return [_with_best_title(template, held_out) for template in kept]
        kept = good


def _does_well(template: Template, html: str, frame: set[str]) -> bool:
    """It keeps the page's own text, as far as that is found without it, and adds little frame."""
    page = Templates([template]).extract(html, whole=False)
    lines, usual = set(page.text.splitlines() if page else ()), set(extract(html).text.splitlines())

    def size(some: set[str]) -> int:
        return sum(map(len, some))

    own = usual - frame
    is_whole = size(own & lines) >= 0.8 * size(own)
    return is_whole and size((lines - usual) & frame) <= 0.1 * size(lines)


def _with_best_title(template: Template, pages: list[str]) -> Template:
    """Its rule for titles stays only where it tells more pages apart than the usual way does."""

    def titles(tried: Template) -> int:
        return len({page.title for html in pages if (page := Templates([tried]).extract(html))})

    return max(replace(template, title=None), template, key=titles)
