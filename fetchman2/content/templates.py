"""XPath rules that say where a site keeps its titles and its content."""

import json
import os
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass, fields
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from lxml import etree

from fetchman2.content.metadata import heading_text
from fetchman2.content.page import Content
from fetchman2.content.tree import Element, parse, remove
from fetchman2.errors import UsageError

_HEADER = """\
# The first template whose `match` and `content` both find something reads the page.
# `drop` removes elements from the content. Every rule is XPath 1.0.
"""


@dataclass(frozen=True)
class Template:
    """The rules for one layout."""

    content: str
    title: str | None = None
    match: str | None = None
    drop: Sequence[str] = ()
    pages: int = 0  # How many pages it was learned from.

    def __post_init__(self) -> None:
        drop = self.drop if isinstance(self.drop, list | tuple) else [self.drop]
        object.__setattr__(self, "drop", tuple(drop))
        probe = etree.Element("html")
        for rule in [self.content, self.title, self.match, *self.drop]:
            if not isinstance(rule, str | None):
                raise UsageError(f"A rule must be an XPath in quotes, not {rule!r}.")
        for rule in filter(None, [self.title, self.match]):
            _evaluate(rule, probe)
        for rule in [self.content, *self.drop]:
            find(rule, probe)

    def locate(self, root: Element) -> list[Element]:
        """The content's outermost elements. Empty where the template does not fit."""
        if self.match and not _evaluate(self.match, root):
            return []
        return find(self.content, root)

    def read(self, root: Element, url: str | None = None, *, whole: bool = False) -> Content:
        """For a page where `locate` finds something."""
        return Content(
            root, url, main=_cut_out(self, deepcopy(root)), title=self.read_title(root), whole=whole
        )

    def read_title(self, root: Element) -> str | None:
        found = _evaluate(self.title, root) if self.title else ""
        if isinstance(found, list):
            found = found[0] if found else ""
        return (
            heading_text(found) if etree.iselement(found) else " ".join(str(found).split())
        ) or None


class Templates:
    """A site's templates, in the order they are tried."""

    def __init__(self, templates: Iterable[Template]) -> None:
        self._templates = list(templates)

    def __iter__(self) -> Iterator[Template]:
        return iter(self._templates)

    def __len__(self) -> int:
        return len(self._templates)

    def __repr__(self) -> str:
        return f"Templates({self._templates!r})"

    def extract(self, html: str, url: str | None = None, *, whole: bool = True) -> Content | None:
        """The page as the first template that fits reads it, or None if none does.

        With `whole=False`, its text leaves out the title, byline and date line.
        """
        root = parse(html)
        return next((it.read(root, url, whole=whole) for it in self if it.locate(root)), None)

    def __str__(self) -> str:
        lines = [_HEADER]
        for template in self:
            lines.append("[[template]]")
            # JSON's strings, lists and numbers are TOML's too.
            for name, value in asdict(template).items():
                if value:
                    lines.append(f"{name} = {json.dumps(value, ensure_ascii=False)}")
            lines.append("")
        return "\n".join(lines)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write them to a file."""
        Path(path).write_text(str(self), "utf-8")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read what `save` wrote."""
        try:
            document = tomllib.loads(Path(path).read_text("utf-8-sig"))
            tables = document.pop("template", [])
            if document or not tables or not isinstance(tables, list):
                raise UsageError("Expected templates, each under the line [[template]].")
            return cls(map(_from_table, tables))
        except UnicodeError:
            raise UsageError(f"Cannot read the templates in {path}: save it as UTF-8.") from None
        except (OSError, ValueError) as error:
            raise UsageError(f"Cannot read the templates in {path}: {error}") from None


def _from_table(table: Any) -> Template:
    known = [field.name for field in fields(Template)]
    if not isinstance(table, dict) or "content" not in table or table.keys() - known:
        raise UsageError(f"A template takes {', '.join(known)}, and needs the first: {table!r}")
    return Template(**table)


def _cut_out(template: Template, root: Element) -> Element:
    elements = template.locate(root)
    dropped = [element for rule in template.drop for element in find(rule, root)]
    main = etree.Element("div")
    if len(elements) == 1 and elements[0] not in dropped:
        main = elements[0]
    else:
        for element in elements:
            element.tail = "\n"
            main.append(element)
    around = {main, *main.iterancestors()}
    remove([element for element in dropped if element not in around], main)
    return main


def find(rule: str, root: Element) -> list[Element]:
    """The elements that a rule selects, without those inside others of them."""
    found = _evaluate(rule, root)
    if not isinstance(found, list) or not all(map(etree.iselement, found)):
        raise UsageError(f"The rule {rule!r} must select elements, not text or a value.")
    outermost, inside = [], set()
    for element in found:
        if element not in inside:
            outermost.append(element)
            if len(found) > 1:
                inside.update(element.iter())
    return outermost


def _evaluate(rule: str, root: Element) -> Any:
    try:
        return _compile(rule)(root)
    except (etree.XPathError, ValueError, TypeError) as error:
        raise UsageError(f"The rule {rule!r} is not valid XPath: {error}.") from None


@lru_cache(1024)
def _compile(rule: str) -> Any:
    return etree.XPath(rule, namespaces={"re": "http://exslt.org/regular-expressions"})
