"""One paragraph of Markdown: emphasis, links, images and code, with all text escaped."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import quote

from fetchman2.content.embedded import is_drawing, words_for
from fetchman2.content.tree import LONGEST_REPEATED_URL, Element, resolve, without_controls

_MARKS = {
    **dict.fromkeys(["b", "strong"], "strong"),
    **dict.fromkeys(["i", "em", "cite", "dfn", "var"], "em"),
    **dict.fromkeys(["del", "s", "strike"], "del"),
    **{tag: tag for tag in ["a", "sub", "sup"]},
}
_STARS = {"strong": "**", "em": "*"}
_SPACES = re.compile(r"\s+")
_SPECIAL = re.compile(r"[\\`*\[\]<{]|&(?=#?\w*(?:;|$))|(?<![^\W_])_|_(?![^\W_])|[|~]")
# Where Python-Markdown knows no backslash escape.
_ENTITIES = {"<": "&lt;", "&": "&amp;", "~": "&#126;", "|": "&#124;", "=": "&#61;", ":": "&#58;"}
_BLOCK_START = re.compile(r"^(?:\d+(?=[.)](?: |$)))?([#>+=:]|-(?!\d)|(?<=\d)[.)]|!(?=!!))")
_SCHEME = re.compile(r"([a-z][a-z0-9+.-]*):", re.IGNORECASE)
_RUNS_CODE = ("javascript", "vbscript", "data")
_UNSAFE_IN_URL = re.compile(r"""[\x00-\x20\x7f()<>"'`\\|*{}]|\s|&(?=#?\w+;)""")
_LATE_SOURCE = re.compile(
    r"data-(?:[\w-]*src|original|lazy(?:load)?|echo|url|hi-?res)|lazy-?src|original|real_src|file"
)
_BREAK = "\n"


@dataclass
class _Mark:
    element: Element
    kind: str
    start: int  # Its first part.
    link: str | None = None


class Line:
    """Collects inline content. Marks that are open when it is taken go on in the next one."""

    def __init__(self, url: str | None) -> None:
        self.url = url
        self.parts: list[str] = []
        self.marks: list[_Mark] = []
        self.targets: list[str] = []

    def add_text(self, text: str | None) -> None:
        if text:
            self._add(_escape(_SPACES.sub(" ", without_controls(text))))

    def add_code(self, code: str) -> None:
        before, text, after = _trim(_SPACES.sub(" ", code))
        self._add(before)
        if "|" in text or text.endswith("\\") or self._last() == "`":
            # Dialects disagree on these between backticks, above all in tables.
            self._add(f"<code>{_escape(text)}</code>")
        elif text:
            fence, padding = code_fence(text, 1), " " * ("`" in text)
            self._add(f"{fence}{padding}{text}{padding}{fence}")
        self._add(after)

    def add_embedded(self, element: Element) -> None:
        words = without_controls(words_for(element))
        if element.tag == "svg":
            if is_drawing(element):
                label = words or element.get("aria-label", "").strip()
                self.add_text(f" [Drawing: {label}] " if label else " [Drawing] ")
        elif words:
            # GitHub's and GitLab's form of a formula. Elsewhere it shows as code, never as markup.
            self._add("$")
            self.add_code(words)
            self._add("$")

    def add_target(self, name: str) -> None:
        name = re.sub(r"[^\w.:-]", lambda found: f"&#{ord(found[0])};", name)
        self.targets.append(f'<a id="{name}"></a>')

    def take_targets(self) -> str:
        targets, self.targets = "".join(self.targets), []
        return targets

    def open(self, element: Element) -> None:
        tag = element.tag
        if tag == "br":
            self.parts.append(_BREAK)
        elif tag == "img":
            if source := next(filter(None, map(self._link, _sources(element))), None):
                self._add(f"![{_escape(' '.join(element.get('alt', '').split()))}]({source})")
        elif (kind := _MARKS.get(tag)) and all(mark.kind != kind for mark in self.marks):
            link = self._link(element.get("href"))
            if link or kind != "a":
                self.marks.append(_Mark(element, kind, len(self.parts), link))

    def close(self, element: Element) -> None:
        if self.marks and self.marks[-1].element is element:
            self._wrap(self.marks.pop(), (element.tail or "")[:1])

    def take(self, line_break: str) -> str:
        if not self.parts:
            return ""
        for mark in reversed(self.marks):
            self._wrap(mark, " ")
            mark.start = 0
        self.marks = [m for m in self.marks if len(m.link or "") <= LONGEST_REPEATED_URL]
        lines = [line.strip() for line in "".join(self.parts).split(_BREAK)]
        self.parts = []
        text = line_break.join(_BLOCK_START.sub(_escape_last, line) for line in lines if line)
        return text and self.take_targets() + text

    def _last(self) -> str:
        return self.parts[-1][-1] if self.parts else " "

    def _add(self, markdown: str) -> None:
        if markdown.startswith(" ") and self._last() == " ":
            markdown = markdown[1:]
        if markdown:
            self.parts.append(markdown)

    def _wrap(self, mark: _Mark, following: str) -> None:
        before, text, after = _trim("".join(self.parts[mark.start :]))
        del self.parts[mark.start :]
        self._add(before)
        if text and mark.link:
            if self._last() == "!":
                self.parts[-1] = self.parts[-1][:-1] + "\\!"
            self._add(f"[{text}]({mark.link})")
        elif text and mark.kind in _STARS and _takes_stars(self._last(), text, after or following):
            self._add(f"{_STARS[mark.kind]}{text}{_STARS[mark.kind]}")
        elif text:
            self._add(f"<{mark.kind}>{text}</{mark.kind}>")
        self._add(after)

    def _link(self, written: str | None) -> str | None:
        link = resolve(self.url, re.sub(r"[\x00-\x1f]", "", written or "").strip())
        scheme = _SCHEME.match(link)
        if not written or (scheme and scheme[1].lower() in _RUNS_CODE):
            return None
        return _UNSAFE_IN_URL.sub(lambda found: quote(found[0]), link)


def _sources(image: Element) -> Iterator[str]:
    """Pages that load images late keep a placeholder in src, and the real one elsewhere."""
    attributes = {name: value for name, value in image.items() if value.strip()}
    yield from (value for name, value in attributes.items() if _LATE_SOURCE.fullmatch(name))
    sets = [value for name, value in attributes.items() if name.endswith("srcset")]
    source = attributes.get("src", "")
    if "srcset" in attributes or not sets:
        yield source
    for candidates in sets:
        # They are listed from the smallest to the largest.
        yield from re.split(r",\s+|(?<=\d[wx]),", candidates.strip(", \n"))[-1].split()[:1]
    yield source


def code_fence(code: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", code))])


def _takes_stars(before: str, text: str, after: str) -> bool:
    """Whether every dialect reads stars here as emphasis. An empty `after` is unknown."""
    if before == "*" or "*" in text or _BREAK in text:
        return False
    opens = text[0].isalnum() or before in " \n(["
    return opens and (text[-1].isalnum() or (after != "" and after in " \n\t.,;:)]"))


def _trim(text: str) -> tuple[str, str, str]:
    """The white space before, the text, and the white space after."""
    rest = text.lstrip()
    core = rest.rstrip()
    return text[: len(text) - len(rest)], core, rest[len(core) :]


def _escape(text: str) -> str:
    return _SPECIAL.sub(lambda found: _escaped(found[0]), text)


def _escape_last(found: re.Match[str]) -> str:
    return found[0][:-1] + _escaped(found[1])


def _escaped(character: str) -> str:
    return _ENTITIES.get(character) or f"\\{character}"
