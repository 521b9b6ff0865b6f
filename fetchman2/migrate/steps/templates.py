"""Taking a page's fields out of its template: by the user's rules, or by learned ones."""

import re
from collections.abc import Callable
from html import escape
from typing import Any, NamedTuple

from cssselect import SelectorError
from lxml import etree
from parsel.csstranslator import css2xpath

from fetchman2.errors import FetchmanError
from fetchman2.migrate import markup
from fetchman2.migrate.items import Item, is_unmatched
from fetchman2.migrate.markup import Element
from fetchman2.migrate.step import Step

FORMATS = ("text", "html", "optional", "optionalhtml", "optionaltext", "list", "delete", "tal")
_NAMESPACES = {"re": "http://exslt.org/regular-expressions"}
_PLAIN_FIELDS = ("title", "description")
_NEED_A_PARENT = ("html", "body", "td", "th", "tr", "li", "dd")


class Rule(NamedTuple):
    option: str
    field: str
    format: str  # html, text, list, delete or tal.
    required: bool
    find: Callable[..., Any]


class Template(Step):
    """Takes fields out of pages. Each further option is a rule: FIELD = FORMAT XPATH."""

    takes_any_option = True

    def prepare(self) -> bool:
        groups: dict[int, list[Rule]] = {}
        for option in self.options:
            if option in self.declared or option == "blueprint":
                continue
            number, field = re.findall(r"^(?:(\d+)-)?(.*)", option)[0]
            if field != field.lower() and field.lower() in (*_PLAIN_FIELDS, "text", *self.declared):
                raise self.options.error(option, f"did you mean {field.lower()!r}?")
            for line in self.options.lines(option):
                groups.setdefault(int(number or 0), []).append(self._rule(option, field, line))
        self.groups = sorted(groups.items())
        return bool(groups)

    def _rule(self, option: str, field: str, line: str) -> Rule:
        word, query = [*line.split(None, 1), ""][:2]
        if (word := word.lower()) not in FORMATS or not query:
            word, query = "html", line
        if word == "tal":
            return Rule(option, field, word, False, self.expression(option, query))
        try:
            query = css2xpath(query[4:]) if query.startswith("css:") else query
            # The element is taken, so that its text includes that of its children.
            query, is_text = re.subn(r"(?<=[^/\s])/{1,2}text\(\)$", "", query)
            find = etree.XPath(query, namespaces=_NAMESPACES)
            find(markup.parse("", whole=True))
        except (etree.XPathError, SelectorError) as error:
            hint = f"A rule is one of {', '.join(FORMATS)}, then an XPath or css:SELECTOR."
            raise self.options.error(option, f"cannot read {line!r}: {error}. {hint}") from None
        kind = "text" if is_text or word.endswith("text") or field in _PLAIN_FIELDS else "html"
        required = word in ("text", "html")
        return Rule(option, field, word if word in ("list", "delete") else kind, required, find)

    def change(self, item: Item) -> None:
        if not is_unmatched(item):
            return
        root = markup.parse(item["_content"], whole=True)
        for number, rules in self.groups:
            found = [(rule, self._find(rule, root)) for rule in rules if rule.format != "tal"]
            if lacking := [rule.option for rule, nodes in found if rule.required and not nodes]:
                self.debug(item, f"nothing matches {', '.join(lacking)}")
                continue
            _take_fields(item, root, found)
            for rule in rules:
                if rule.format == "tal":
                    item[rule.field] = rule.find(item)
            item["_matched"] = f"{self.name} ({number})" if number else self.name
            return self.debug(item, f"matches {item['_matched']}")

    def _find(self, rule: Rule, root: Element) -> list[Any]:
        try:
            result = rule.find(root)
        except (etree.XPathError, re.error) as error:
            raise FetchmanError(f"{self.options.where(rule.option)}: {error}") from None
        if not isinstance(result, list):
            return [str(result)] if result else []
        elements = set(filter(etree.iselement, result))
        # A match inside another match of the same rule stays where it is.
        return [n for n in result if n not in elements or elements.isdisjoint(n.iterancestors())]


def _take_fields(item: Item, root: Element, found: list[tuple[Rule, list[Any]]]) -> None:
    # All are detached first, so that an inner match leaves the outer one in any order of rules.
    for rule, nodes in found:
        for node in nodes:
            if etree.iselement(node) and (parent := node.getparent()) is not None:
                if rule.field == "title":
                    markup.leave_anchors(node)
                node.drop_tree() if isinstance(node.tag, str) else parent.remove(node)
                node.tail = None
    item["_template"] = markup.outer_html(root)
    html = {rule.field for rule, nodes in found if rule.format == "html" and _has_element(nodes)}
    html.add("text")  # Outputs take it for HTML, so text must be escaped in it.
    values: dict[str, list[str]] = {}
    for rule, nodes in found:
        if rule.format == "list" and nodes:
            texts = (_serialised(node, "text", False) for node in nodes)
            item[rule.field] = list(dict.fromkeys([*item.get(rule.field, ()), *texts]))
        elif rule.format != "delete" and nodes:
            parts = (_serialised(node, rule.format, rule.field in html) for node in nodes)
            values.setdefault(rule.field, []).extend(filter(None, parts))
    item |= {field: ("\n" if field in html else " ").join(parts) for field, parts in values.items()}
    item["_html_fields"] = [field for field in values if field in html and field[0] != "_"]
    if "text" not in item and not item["_html_fields"]:  # The rules only took things away.
        item["text"] = markup.inner_html(markup.only_body(root))
    item.setdefault("text", "")


def _has_element(nodes: list[Any]) -> bool:
    return any(map(etree.iselement, nodes))


def _serialised(node: Any, format: str, as_html: bool) -> str:
    if isinstance(node, str) or format == "text" or not isinstance(node.tag, str):
        text = markup.text_of(node) if isinstance(getattr(node, "tag", 0), str) else _plain(node)
        return escape(text) if as_html else text
    if node.tag in _NEED_A_PARENT:
        return f"<div>{markup.inner_html(node)}</div>"
    return markup.outer_html(node)


def _plain(node: Any) -> str:
    return " ".join((node if isinstance(node, str) else node.text or "").split())
