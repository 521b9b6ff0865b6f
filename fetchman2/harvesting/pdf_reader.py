"""A program that reads one PDF from stdin, and writes its text or an error as JSON.

It is a process of its own, so that a PDF which crashes, hangs or swells its parser fails alone.
Its arguments are its limits: pages, characters, seconds of processor time and bytes of memory.
"""

import json
import resource
import sys
from contextlib import closing, suppress
from typing import Any

import pypdfium2


def read(data: bytes, max_pages: int, max_characters: int) -> dict[str, Any]:
    document = pypdfium2.PdfDocument(data)
    if len(document) > max_pages:
        return {"error": f"it has {len(document):,} pages, and the limit is {max_pages:,}"}
    pages, size = [], 0
    for page in document:
        with closing(page):
            pages.append(page.get_textpage().get_text_range())
        if (size := size + len(pages[-1])) > max_characters:
            return {"error": f"it has over {max_characters:,} characters"}
    facts = {
        name: document.get_metadata_value(name) for name in ("Title", "Author", "CreationDate")
    }
    return {"pages": pages, **facts}


def main() -> None:
    max_pages, max_characters, seconds, memory = map(int, sys.argv[1:])
    limits = {resource.RLIMIT_CPU: seconds, resource.RLIMIT_AS: memory, resource.RLIMIT_CORE: 0}
    for kind, limit in limits.items():
        with suppress(ValueError):  # A lower limit is set already.
            resource.setrlimit(kind, (limit, limit))
    try:
        answer = read(sys.stdin.buffer.read(), max_pages, max_characters)
    except pypdfium2.PdfiumError as error:
        answer = {"error": str(error).rstrip(".")}
    json.dump(answer, sys.stdout)


if __name__ == "__main__":
    main()
