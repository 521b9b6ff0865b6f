"""From an answer to its content, by the means that the user chose."""

import re
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from cssselect import HTMLTranslator, SelectorError

from fetchman2.content import Content, Template, Templates, extract
from fetchman2.errors import Skip, UsageError
from fetchman2.harvesting.documents import Pdfs, kind_of, read_text
from fetchman2.harvesting.learner import Learner
from fetchman2.web.response import Response


class _Reading(NamedTuple):
    content: Content
    has_missed: bool
    learned: Templates | None  # They may be learned between two looks at one page.


class Reader:
    def __init__(self, selector: str | None, templates: Any, learner: Learner | None) -> None:
        stated = [_template_for(selector)] if selector else []
        self._stated = Templates([*stated, *(Templates.load(templates) if templates else ())])
        self._learner = learner
        self._pdfs = Pdfs()
        self._read: WeakKeyDictionary[Response, _Reading] = WeakKeyDictionary()

    def content_of(self, response: Response) -> Content:
        """Raises Skip for what holds no text, and Refused for a document that cannot be read."""
        learner = self._learner if kind_of(response) == "html" else None
        learned = learner.templates_for(response.url) if learner else None
        if response not in self._read or self._read[response].learned is not learned:
            self._read[response] = _Reading(*self._content_of(response, learned), learned)
        return self._read[response].content

    def has_missed(self, response: Response) -> bool:
        """Whether the user said where the content is, and this page has nothing there."""
        return self._read[response].has_missed

    def _content_of(self, response: Response, learned: Templates | None) -> tuple[Content, bool]:
        match kind_of(response):
            case "pdf":
                return self._pdfs.read(response), False
            case "text":
                return read_text(response), False
            case None:
                raise Skip("not_html")
        html, url = response.text, response.url
        if self._stated and (page := self._stated.extract(html, url, whole=False)):
            return page, False
        page = learned.extract(html, url, whole=False) if learned else None
        return page if page and page.text else extract(html, url), bool(self._stated)


def _template_for(selector: str) -> Template:
    if selector.lstrip().startswith(("/", "(", "./")):
        if re.search(r"/(?:text\(\)|@[\w-]+)\s*$", selector):
            raise UsageError(f"content: {selector!r} must select elements, not text or a value.")
        try:
            return Template(selector)
        except UsageError as error:
            raise UsageError(f"content: {error}") from None
    try:
        return Template(HTMLTranslator().css_to_xpath(selector))
    except SelectorError as error:
        raise UsageError(
            f"content: {selector!r} is no CSS selector of elements: {error}."
        ) from None
