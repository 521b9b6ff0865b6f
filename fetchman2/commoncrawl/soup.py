"""The very tree of `BeautifulSoup(text, "html.parser")`, built several times faster.

Another parser would be fast too, but would change what an extractor finds. So the markup that
has only one reading is linked up here in a single loop, from parts that BeautifulSoup has made
once, and a page with any other markup goes to BeautifulSoup whole.
"""

import gc
import re
from collections import Counter
from functools import cache, lru_cache
from html.parser import HTMLParser
from typing import Any

from bs4 import BeautifulSoup
from bs4.element import Comment, NavigableString, Tag

_S = r"[ \t\n\r\f]"
_NAME = r"[a-zA-Z][-\w:.]*+"
_ATTRIBUTE = (
    rf"""([^\s"'<>/=\0]++)(?:{_S}*+={_S}*+(?:"([^"]*+)"|'([^']*+)'|([^\s"'=<>`][^\s<>]*+)))?+"""
)
_PAIRS = re.compile(_ATTRIBUTE)
_TOKEN = re.compile(
    rf"""((?:[^<]++|<(?=[\s\d=<-]))*+)(?:
        <({_NAME})((?:(?:{_S}++|(?<=["'])){re.sub(r"[(](?![?])", "(?:", _ATTRIBUTE)})*+){_S}*+(/?)>
      | </({_NAME}){_S}*+>
      | (<!--(?!-?>)(?:[^-]++|-(?!-[\s!]*+>))*+-->|<!(?i:doctype)\ [^<>]*+>|<\?[^<>]*+>)
      | \Z)""",
    re.VERBOSE,
)
_REFERENCE = re.compile(r"&(?:[a-zA-Z][-.a-zA-Z0-9]*+;?|#[0-9]{1,7};|#[xX][0-9a-fA-F]{1,6};)")
_ODD_REFERENCE = re.compile(r"&#(?![0-9]{1,7};|[xX][0-9a-fA-F]{1,6};)")
_SOUPS_PER_FULL_COLLECTION = 100
_SPACES = " \n\t\f\r"
_RAW = HTMLParser.CDATA_CONTENT_ELEMENTS
# Python's versions differ on markup inside these, so there must be none.
_DISPUTED = {"title", "textarea", "plaintext"}
_BUILDER: Any = BeautifulSoup("", "html.parser").builder
_SAMPLE = '<!DOCTYPE html><meta charset=x><p class="a b">&lt;<br><pre> </pre><script><</script>.'


class Unusual(Exception):
    """The page has markup that only BeautifulSoup itself can be trusted with."""


def make_soup(text: str, parser: str) -> BeautifulSoup:
    # A soup is all cycles. Freeing the last one while it is in the CPU's cache saves a quarter.
    # That keeps automatic full collections from falling due, so those are ours to make too.
    gc.collect(1 if gc.get_count()[2] < _SOUPS_PER_FULL_COLLECTION else 2)
    if parser == "html.parser" and _fits_this_version():
        try:
            return build(text)
        except Unusual:
            pass
    return BeautifulSoup(text, parser)


def outline(soup: BeautifulSoup) -> list[Any]:
    """All that can be known of a tree, to compare two."""
    nodes = [soup, *soup.descendants]
    places = {id(node): place for place, node in enumerate(nodes)}

    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return type(value), list(map(plain, value))
        if isinstance(value, dict):
            return type(value), {name: plain(value[name]) for name in value}
        return places.get(id(value), (type(value), value))

    links = soup.next_element, soup.contents
    texts = [(type(node), str(node)) for node in nodes if isinstance(node, str)]
    return [plain(list(links)), texts, *(plain(vars(node)) for node in nodes[1:])]


@cache
def _fits_this_version() -> bool:
    """A later BeautifulSoup may lay out its objects differently."""
    try:
        return outline(build(_SAMPLE)) == outline(BeautifulSoup(_SAMPLE, "html.parser"))
    except (AttributeError, TypeError):
        return False


@lru_cache(maxsize=1024)
def _kind(written: str) -> tuple[str, dict[str, Any], frozenset[str], Any]:
    """A tag's name, the fields of a new one, its list-valued attributes, and its strings' class."""
    name = written.lower()
    model = Tag(BeautifulSoup("", "html.parser"), _BUILDER, name)
    lists = _BUILDER.cdata_list_attributes
    listed = frozenset({*lists.get("*", ()), *lists.get(name, ())})
    return name, vars(model), listed, _BUILDER.string_containers.get(name)


@lru_cache(maxsize=4096)
def _character(reference: str) -> str:
    return BeautifulSoup(f"<pre>{reference}</pre>", "html.parser").get_text()


@lru_cache(maxsize=64)
def _declaration(markup: str) -> tuple[Any, str]:
    [node] = BeautifulSoup(markup, "html.parser", preserve_whitespace_tags={"[document]"}).contents
    return type(node), str(node)


class _Attributes(HTMLParser):
    """Python's versions differ on references in attributes, so its own parser reads those."""

    def read(self, written: str) -> list[tuple[str, str]]:
        self.feed(f"<a {written}>")
        return self.pairs

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.pairs = [(name, value or "") for name, value in attrs]


def _resolved(text: str, is_last: bool) -> str:
    if _ODD_REFERENCE.search(text) or (is_last and re.search(r"&[^\s;]*\Z", text)):
        raise Unusual
    return _REFERENCE.sub(lambda found: _character(found[0]), text)


def build(text: str) -> BeautifulSoup:
    """One loop with everything in locals: calls are what makes the original slow."""
    soup = BeautifulSoup("", "html.parser")
    new_text, new_tag, next_token = str.__new__, object.__new__, _TOKEN.match
    attribute_dict, value_list = _BUILDER.attribute_dict_class, _BUILDER.attribute_value_list_class
    keeps_spaces, attribute_reader = _BUILDER.preserve_whitespace_tags, _Attributes()
    # What holds inside the open tag: itself, its contents, its strings' class, and whether
    # its spaces are kept. `outer` has the same for each tag around it.
    parent: Any = soup
    siblings, string_class, spaced = parent.contents, NavigableString, False
    outer: list[tuple[Any, Any, Any, bool]] = []
    open_names: dict[str, int] = {}
    closed_voids: Counter[str] = Counter()  # The </br> after a <br> is not even a break in text.
    last: Any = None
    pending, position, line, line_start, counted = "", 0, 1, 0, 0

    def append(fields: dict[str, Any], node: Any) -> None:
        nonlocal last
        fields["parent"], fields["previous_element"] = parent, last
        if last is not None:
            last.next_element = node
        if siblings:
            fields["previous_sibling"] = before = siblings[-1]
            before.next_sibling = node
        node.__dict__ = fields
        siblings.append(last := node)

    def append_text(kind: Any, data: str) -> None:
        if not spaced and not data.strip(_SPACES):
            data = "\n" if "\n" in data else " "
        append(blank_text.copy(), new_text(kind, data))

    blank_text = vars(NavigableString(""))
    while token := next_token(text, position):
        data, started, written, slash, ended, other = token.groups()
        position = token.end()
        if data:
            is_last = not (started or ended or other)
            pending += _resolved(data, is_last) if "&" in data else data
        if ended and closed_voids.get(ended := ended.lower()):
            closed_voids[ended] -= 1
            continue
        if pending:
            append_text(string_class, pending)
            pending = ""
        if ended:
            while open_names.get(ended):
                open_names[name := parent.name] -= 1
                parent, siblings, string_class, spaced = outer.pop()
                if name == ended:
                    break
        elif started:
            name, model, listed, own_class = _kind(started)
            fields, tag = model.copy(), new_tag(Tag)
            fields["attrs"] = attrs = attribute_dict()
            fields["contents"] = contents = list[Any]()
            fields["_namespaces"] = {}
            if "&" in written:
                attrs.update(attribute_reader.read(written))
            elif written:
                for key, double, single, bare in _PAIRS.findall(written):
                    attrs[key.lower()] = double or single or bare
            if attrs:
                for key in listed.intersection(attrs):
                    attrs[key] = value_list(attrs[key].split())
            at = token.end(1)
            if (found := text.rfind("\n", counted, at)) >= 0:
                line, line_start = line + text.count("\n", counted, at), found + 1
            fields["sourceline"], fields["sourcepos"], counted = line, at - line_start, at
            append(fields, tag)
            if name == "meta":
                _BUILDER.set_up_substitutions(tag)
            if slash:
                continue
            if fields["can_be_empty_element"]:
                closed_voids[name] += 1
                continue
            outer.append((parent, siblings, string_class, spaced))
            parent, siblings, string_class = tag, contents, own_class or string_class
            spaced = spaced or name in keeps_spaces
            open_names[name] = open_names.get(name, 0) + 1
            if name in _RAW or name in _DISPUTED:
                end = _end_of(name).search(text, position)
                if end is None or not end[1] or name == "plaintext":
                    raise Unusual
                if name in _RAW:
                    pending, position = text[position : end.start()], end.start()
        elif other:
            is_comment = other.startswith("<!--")
            append_text(*((Comment, other[4:-3]) if is_comment else _declaration(other)))
        else:
            return soup
    raise Unusual


@cache
def _end_of(name: str) -> re.Pattern[str]:
    """Finds what may end this element. Its group is set if that is the plain end tag."""
    return re.compile(rf"(?ai)(</{name}>)|" + (rf"(?u:</\s*){name}" if name in _RAW else "<"))
