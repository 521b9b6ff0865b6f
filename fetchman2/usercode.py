"""Runs users' Python files, and shows their errors."""

import sys
import sysconfig
import traceback
from collections.abc import Iterable
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from types import FrameType, ModuleType

from fetchman2.errors import UsageError
from fetchman2.secrets import showable

_PACKAGE = str(Path(__file__).parent)


def load_module(path: Path) -> ModuleType:
    if not path.is_file():
        raise UsageError(f"There is no file {str(path)!r}.")
    folder = path.resolve().parent
    # In a project, `from pipelines.x import ...` must work; elsewhere, importing a neighbour.
    sys.path.insert(0, str(folder.parent if folder.name == "processors" else folder))
    loader = SourceFileLoader(f"_processor_{path.stem}", str(path.resolve()))
    spec = spec_from_loader(loader.name, loader)
    assert spec is not None
    sys.modules[loader.name] = module = module_from_spec(spec)
    try:
        exec(loader.source_to_code(path.read_bytes(), loader.path), module.__dict__)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    except Exception as error:
        raise UsageError(f"Cannot load {path}:\n{short_traceback(error)}") from None
    return module


def source_files(objects: Iterable[object]) -> list[Path]:
    """The files of their classes, and the project files that those import."""
    libraries = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    pending = [sys.modules.get(kind.__module__) for one in objects for kind in type(one).__mro__]
    files: set[str] = set()
    while pending:
        module = pending.pop()
        file = _source_file(module)
        if not file or file in files or file.startswith(_PACKAGE + "/"):
            continue
        files.add(file)
        for value in list(vars(module).values()):
            used = value if isinstance(value, ModuleType) else _home_of(value)
            if not _source_file(used).startswith(libraries):
                pending.append(used)
    return [Path(file) for file in sorted(files)]


def _home_of(value: object) -> ModuleType | None:
    name = getattr(value if callable(value) else type(value), "__module__", None)
    return sys.modules.get(name) if isinstance(name, str) else None


def _source_file(module: ModuleType | None) -> str:
    file = str(vars(module).get("__file__")) if module else ""
    return file if file.endswith(".py") and Path(file).is_file() else ""


def is_in_debugger(frame: FrameType | None) -> bool:
    """pdb and its kin prompt from within bdb. PyCharm and VS Code stop threads through pydevd."""
    modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(frame))
    return "pydevd" in sys.modules or (frame is not None and "bdb" in modules)


def short_traceback(error: BaseException) -> str:
    """The user's own frames, without the engine's."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [
        frame for frame in report.stack if not frame.filename.startswith(_PACKAGE)
    ] or (report.stack[-3:])
    return showable("".join(report.format()).rstrip()[-20_000:])
