"""The words that stand for a formula or a drawing."""

import re

from fetchman2.content.tree import Element

EMBEDDED = frozenset(["math", "script", "svg"])
# TeX for the MathML elements whose children are not simply written one after another.
_TEX = {
    "msup": "{}^{{{}}}",
    "msub": "{}_{{{}}}",
    "msubsup": "{}_{{{}}}^{{{}}}",
    "mover": "{}^{{{}}}",
    "munder": "{}_{{{}}}",
    "munderover": "{}_{{{}}}^{{{}}}",
    "mfrac": "\\frac{{{}}}{{{}}}",
    "mroot": "\\sqrt[{1}]{{{0}}}",
}
_AROUND = {
    "msqrt": "\\sqrt{{{}}}",
    "mfenced": "({})",
    "mtable": "\\begin{{matrix}}{}\\end{{matrix}}",
}
_BETWEEN = {"mtable": " \\\\ ", "mtr": " & ", "mfenced": ","}
_CONTROLS = ("a", "button")
_PIXELS = re.compile(r"(\d{1,5})(?:\.\d*)?(?:px|pt)?")
_DEEPEST = 40
_ICON = 64  # Pixels.


def words_for(element: Element) -> str:
    """A formula as TeX, or a drawing's title and labels. Empty for an icon or a real script."""
    if element.tag == "svg":
        parts = element.iter("title", "desc", "text") if is_drawing(element) else ()
        text = " ".join(" ".join(part.itertext()) for part in parts if _is_label(part, element))
    elif element.tag == "math":
        sources = (a.text for a in element.iter("annotation") if "tex" in a.get("encoding", ""))
        text = element.get("alttext") or next(sources, None) or _tex(element, _DEEPEST)
    else:
        text = (element.text or "") if element.get("type", "").startswith("math/tex") else ""
    return " ".join(text.split())


def is_drawing(svg: Element) -> bool:
    """As opposed to an icon or an ornament."""
    parent = svg.getparent()
    if parent is None or parent.tag in _CONTROLS or svg.get("aria-hidden") == "true":
        return False
    if (outer := parent.getparent()) is not None and outer.tag in _CONTROLS:
        return False
    if next(svg.iter("text"), None) is not None:
        return True
    sizes = [_PIXELS.fullmatch(svg.get("width", "")), _PIXELS.fullmatch(svg.get("height", ""))]
    if any(sizes):
        return all(int(size[1]) > _ICON for size in sizes if size)
    return bool(parent.tag == "figure")


def _is_label(part: Element, svg: Element) -> bool:
    """The titles of single shapes are tooltips, which repeat the labels."""
    return bool(part.tag == "text" or part.getparent() is svg)


def _tex(element: Element, depth: int) -> str:
    if not depth or not len(element):
        return "".join(element.itertext()).strip()
    tag = element.tag
    children = [c for c in element.iterchildren("*") if not c.tag.startswith("annotation")]
    parts = [_tex(child, depth - 1) for child in children]
    if tag in _TEX and len(parts) == 2 + (tag in ("msubsup", "munderover")):
        return _TEX[tag].format(*parts)
    loose = [f"{part}{(c.tail or '').strip()}" for part, c in zip(parts, children, strict=True)]
    text = (element.text or "").strip() + _BETWEEN.get(tag, "").join(loose)
    return _AROUND.get(tag, "{}").format(text)
