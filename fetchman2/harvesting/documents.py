"""PDF and plain text, read into the same form as a page."""

import json
import re
import subprocess
import sys
import tempfile
from contextlib import suppress
from datetime import date
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import gevent
from gevent.lock import Semaphore
from lxml import etree

from fetchman2.content import Content
from fetchman2.content.tree import without_controls
from fetchman2.errors import Refused, Skip
from fetchman2.web.response import Response

MAX_CHARACTERS = 10_000_000
MAX_PDF_PAGES = 5000
PDF_SECONDS = 60  # Of processor time.
PDF_MEMORY = 2 * 1024**3
_TEXT_TYPES = ("text/plain", "text/markdown", "text/x-markdown", "text/x-rst")
_HTML = re.compile(rb"(?i)<(?:!doctype html|html|head|body)\b")
_RULE = r"(?:={3,}|\*{3,}|#{3,}|-{3,}|~{3,}) *\n"
_HEADING = re.compile(
    r"(?:\s*+\.\. .*\n)*+\s*+"  # The labels and comments of reStructuredText.
    rf"(?:[#=] +(.{{1,200}})\n|(?:(?!-){_RULE})?(.{{1,200}})\n{_RULE})"
)


def kind_of(response: Response) -> Literal["html", "pdf", "text"] | None:
    media_type, head = response.media_type, response.content[:1024]
    if "html" in media_type or (not media_type and _HTML.search(head)):
        return "html"
    if media_type == "application/pdf" or head.startswith(b"%PDF-"):
        return "pdf"
    # Some servers call all that they do not know plain text.
    return "text" if media_type in _TEXT_TYPES and "\0" not in response.text else None


def read_text(response: Response) -> Content:
    if len(response.text) > MAX_CHARACTERS:
        raise Refused("max_size", f"It has over {MAX_CHARACTERS:,} characters")
    text = _clean("\n".join(response.text.splitlines())).strip("\n").rstrip()
    heading = _HEADING.match(f"{text}\n")
    content = _as_content(re.split(r"\n\s*\n", text), response.url)
    content.title = (heading[1] or heading[2]).strip() if heading else None
    content.text = content.markdown = text  # Its lines and indents are its only markup.
    return content


class Pdfs:
    def __init__(self) -> None:
        self._turns = Semaphore(2)

    def read(self, response: Response) -> Content:
        if find_spec("pypdfium2") is None:
            raise Skip("needs_pdf_extra")
        with self._turns:
            answer = _run_reader(response.content)
        if "error" in answer:
            raise Refused("bad_pdf", f"Cannot read the PDF: {answer['error']}")
        content = _as_content(
            [paragraph for page in answer["pages"] for paragraph in _paragraphs(page)], response.url
        )
        content.title = _clean(answer["Title"]).strip() or None
        content.author = _clean(answer["Author"]).strip() or None
        content.date = None
        with suppress(ValueError):
            content.date = str(date.fromisoformat(answer["CreationDate"].removeprefix("D:")[:8]))
        return content


def _run_reader(data: bytes) -> Any:
    limits = map(str, (MAX_PDF_PAGES, MAX_CHARACTERS, PDF_SECONDS, PDF_MEMORY))
    command = [sys.executable, "-P", str(Path(__file__).with_name("pdf_reader.py")), *limits]
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as answer:
        given.write(data)
        given.seek(0)
        # In a session of its own, so that Ctrl-C does not make a good PDF look damaged.
        process = subprocess.Popen(
            command, stdin=given, stdout=answer, stderr=subprocess.DEVNULL, start_new_session=True
        )
        try:
            while process.poll() is None:
                gevent.sleep(0.01)
        finally:
            process.kill()
            process.wait()
        if process.returncode:
            limit = f"{PDF_SECONDS} s or {PDF_MEMORY // 1024**3} GB"
            return {"error": f"its reader crashed, or needed more than {limit}"}
        answer.seek(0)
        return json.load(answer)


def _paragraphs(page: str) -> list[str]:
    """A PDF has only lines. One that ends well short of the usual width ends a paragraph."""
    # These two stand for a hyphen that only breaks a word at the end of a line.
    lines = [_clean(line).strip() for line in re.sub("[\x02\ufffe]", "", page).splitlines()]
    widths = sorted(map(len, lines))
    full = widths[len(widths) * 3 // 4] if widths else 0
    ended = (line + (" " if len(line) >= max(30, 0.8 * full) else "\n") for line in lines)
    return "".join(ended).split("\n")


def _clean(text: str) -> str:
    return without_controls(re.sub(r"[\ud800-\udfff\ufffe\uffff]", "", text))


def _as_content(paragraphs: list[str], url: str) -> Content:
    root = etree.Element("html")
    body = etree.SubElement(root, "body")
    for paragraph in paragraphs:
        etree.SubElement(body, "p").text = paragraph
    return Content(root, url, main=body)
