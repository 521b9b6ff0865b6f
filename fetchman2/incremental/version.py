"""Names the code that turns pages into items: when it changes, no page counts as unchanged."""

import ast
from collections.abc import Iterable

from fetchman2.usercode import source_files
from fetchman2.web.request import digest


def code_version(objects: Iterable[object]) -> bytes:
    """A digest of their source files, comments aside."""
    sources = (ast.unparse(ast.parse(file.read_bytes())).encode() for file in source_files(objects))
    return digest(b"", *sorted(sources))  # Without paths, which differ between machines.
