"""Runs users' Python files, and shows their errors."""

import sys
import traceback
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from types import ModuleType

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


def short_traceback(error: BaseException) -> str:
    """The user's own frames, without the engine's."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [
        frame for frame in report.stack if not frame.filename.startswith(_PACKAGE)
    ] or (report.stack[-3:])
    return showable("".join(report.format()).rstrip()[-20_000:])
