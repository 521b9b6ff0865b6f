"""Names the code that turns pages into items: when it changes, no page counts as unchanged."""

import ast
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from fetchman2.web.request import digest

_PACKAGE = str(Path(__file__).parents[1])


def code_version(objects: Iterable[object]) -> bytes:
    """A digest of their classes' files and the project files that those import, comments aside."""
    libraries = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    pending = [sys.modules.get(kind.__module__) for one in objects for kind in type(one).__mro__]
    sources: dict[str, bytes] = {}
    while pending:
        module = pending.pop()
        file = _source_file(module)
        if not file or file in sources or file.startswith(_PACKAGE + "/"):
            continue
        sources[file] = ast.unparse(ast.parse(Path(file).read_bytes())).encode()
        for value in list(vars(module).values()):
            used = value if isinstance(value, ModuleType) else _home_of(value)
            if not _source_file(used).startswith(libraries):
                pending.append(used)
    return digest(b"", *sorted(sources.values()))  # Without paths, which differ between machines.


def _home_of(value: object) -> ModuleType | None:
    name = getattr(value if callable(value) else type(value), "__module__", None)
    return sys.modules.get(name) if isinstance(name, str) else None


def _source_file(module: ModuleType | None) -> str:
    file = str(vars(module).get("__file__")) if module else ""
    return file if file.endswith(".py") and Path(file).is_file() else ""
