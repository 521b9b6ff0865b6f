"""The main content of one page."""

from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from functools import cached_property

from lxml import etree

from fetchman2.catalog import load
from fetchman2.content.blocks import PERMALINK, Blocks
from fetchman2.content.byline import Byline
from fetchman2.content.markdown import all_as_markdown, to_markdown
from fetchman2.content.metadata import Metadata
from fetchman2.content.tree import Element, base_url, parse, resolve, without_controls
from fetchman2.content.trimming import trimmed
from fetchman2.content.words import Words, detect_language


def extract(html: str, url: str | None = None) -> "Content":
    """Find a page's main content. With `url`, its links become absolute."""
    return Content(parse(html), url)


class Content:
    """A page's main content, and facts about it. Each is worked out when it is first read."""

    def __init__(
        self,
        root: Element,
        url: str | None = None,
        *,
        main: Element | None = None,
        title: str | None = None,
        whole: bool = False,
    ) -> None:
        """`main` and `title` are for what is known already. With `whole`, all of `main` is text."""
        self.url = url
        self._root, self._known_main, self._known_title = root, main, title
        self._is_whole = whole
        self._metadata = Metadata(root)

    @cached_property
    def title(self) -> str | None:
        """The page's own title, without the site's name."""
        return without_controls(self._known_title or self._metadata.title or "") or None

    @cached_property
    def language(self) -> str | None:
        """A tag such as "en" or "pt-BR": as the page states it, or else as its text shows."""
        return self._metadata.language() or detect_language(self._prose)

    @cached_property
    def author(self) -> str | None:
        """Who wrote the page, if it says so. Several names are parted by commas."""
        return without_controls(self._byline.author() or "") or None

    @cached_property
    def date(self) -> str | None:
        """The day of publication as YYYY-MM-DD, if the page states one."""
        return self._byline.date(self.url)

    @cached_property
    def text(self) -> str:
        """The main text, without title, byline and date line."""
        return self._blocks.join(self._kept)

    @cached_property
    def markdown(self) -> str:
        """The same as Markdown."""
        write = all_as_markdown if self._known_main is None else to_markdown
        return write(self._main, base_url(self._root, self.url))

    @cached_property
    def html(self) -> str:
        """The page's own markup of the main content. It is not sanitised."""
        main = deepcopy(self._main)
        etree.strip_elements(main, "script", "style", with_tail=False)
        if base := base_url(self._root, self.url):
            for element in main.iter("*"):
                for name in {"href", "src"}.intersection(element.keys()):
                    # Setting an attribute is stricter about control characters than parsing is.
                    with suppress(ValueError):
                        element.set(name, resolve(base, element.get(name).strip()))
        if main.tag in ("html", "body"):
            etree.strip_tags(main, "head", "body")
            main.tag = "div"
        return str(etree.tostring(main, method="html", encoding="unicode", with_tail=False))

    @cached_property
    def keywords(self) -> list[str]:
        """Up to ten, the best first."""
        words = self._words if self._prose == self.text else Words(self._prose)
        return words.keywords(self.title or "")

    @cached_property
    def word_count(self) -> int:
        """Of `text`."""
        return self._words.count()

    @cached_property
    def _words(self) -> Words:
        return Words(self.text)

    @cached_property
    def _prose(self) -> str:
        """The text without its code samples, unless it is all set as one."""
        pairs = zip(self._kept, self._blocks.preformatted, strict=True)
        return self._blocks.join([keep and not code for keep, code in pairs]) or self.text

    @cached_property
    def _page_blocks(self) -> Blocks:
        return Blocks(self._root, whole=False)

    @cached_property
    def _blocks(self) -> Blocks:
        return self._page_blocks if self._known_main is None else Blocks(self._known_main)

    @cached_property
    def _byline(self) -> Byline:
        return Byline(self._page_blocks, self._metadata)

    @cached_property
    def _kept(self) -> Sequence[bool]:
        if self._known_main is None:
            kept = load("fetchman2.content.classifier:choose")(self._blocks, self._metadata)
            return trimmed(self._blocks, self._byline.without_lines(kept, self.title))
        kept = [True] * len(self._blocks.texts)
        if self._is_whole:
            return kept
        return Byline(self._blocks, self._metadata).without_lines(kept, self.title)

    @cached_property
    def _main(self) -> Element:
        # A copy, since pruning would take the metadata away too.
        main = deepcopy(self._blocks.root)
        if self._known_main is None:
            main = Blocks(main, whole=False).prune(self._kept)
        for link in main.iter("a"):
            if link.text == PERMALINK:
                link.text = None
        return main
