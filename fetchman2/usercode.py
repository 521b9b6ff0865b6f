"""Runs users' Python files, and shows their errors."""

import re
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterable
from importlib import import_module
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from inspect import signature
from pathlib import Path
from types import FrameType, ModuleType

from fetchman2.errors import UsageError
from fetchman2.secrets import showable

PROJECT_FOLDER = "processors"
_PACKAGE = str(Path(__file__).parent)
# Explained afterwards: if Request took any keyword, type checkers could not find a misspelt one.
_UNKNOWN_ARGUMENT = re.compile(r"(\w+).__init__\(\) got an unexpected keyword argument '(\w+)'")
_FOR_SCRAPYS_ARGUMENT = {
    ("Request", "dont_filter"): "duplicate_remove=False",
    ("Request", "body"): "data=",
    ("Request", "formdata"): "data=",
    ("LinkExtractor", "allow"): "regex_str=",
    ("LinkExtractor", "restrict_css"): "css_str=",
    ("LinkExtractor", "restrict_xpaths"): "xpath_str=",
    ("LinkExtractor", "allow_domains"): "allowed_domains on the processor",
    ("Rule", "follow"): "yield from self.follow_rules(response) in its callback",
}
_FOR_SCRAPYS_ATTRIBUTE = {
    "log": "self.logger.info(...)",
    "crawler": "self.stats for stats, and raise Halt(why) to stop",
    "name": "self.spider_id",
}


def load_module(path: Path) -> ModuleType:
    if not path.is_file():
        raise UsageError(f"There is no file {str(path)!r}.")
    try:
        return _run_file(path.resolve())
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    except Exception as error:
        raise UsageError(f"Cannot load {path}:\n{short_traceback(error)}") from None


def _run_file(file: Path) -> ModuleType:
    project = next((f.parent for f in file.parents if f.name == PROJECT_FOLDER), None)
    # Importing a neighbour must work; and in a project, `from pipelines.x import ...`.
    for folder in (project, None if file.parent.name == PROJECT_FOLDER else file.parent):
        if folder and str(folder) not in sys.path[:2]:
            sys.path.insert(0, str(folder))
    name = (project and _name_in_project(file, project)) or f"_processor_{file.stem}"
    if project and _source_file(sys.modules.get(name)) == str(file):
        return sys.modules[name]  # Another processor has imported it.
    loader = SourceFileLoader(name, str(file))
    spec = spec_from_loader(name, loader)
    assert spec is not None
    sys.modules[name] = module = module_from_spec(spec)
    try:
        exec(loader.source_to_code(file.read_bytes(), loader.path), module.__dict__)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _name_in_project(file: Path, project: Path) -> str | None:
    """Its name as a module, so that relative imports work. None if another has the package's."""
    package = ".".join(file.parent.relative_to(project).parts)
    try:
        folders = import_module(package).__path__
    except ModuleNotFoundError as error:
        if not package.startswith(error.name or " "):
            raise
        return None
    is_ours = file.parent in [Path(folder).resolve() for folder in folders]
    return f"{package}.{file.stem.replace('.', '_')}" if is_ours else None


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
            used = _home_of(value)
            if not _source_file(used).startswith(libraries):
                pending.append(used)
    return [Path(file) for file in sorted(files)]


def _home_of(value: object) -> ModuleType | None:
    try:
        if isinstance(value, ModuleType):
            return value
        name = getattr(value if callable(value) else type(value), "__module__", None)
    except Exception:  # A lazy proxy, such as Django's settings, may fail at any look.
        return None
    return sys.modules.get(name) if isinstance(name, str) else None


def _source_file(module: ModuleType | None) -> str:
    file = str(vars(module).get("__file__")) if module else ""
    return file if file.endswith(".py") and Path(file).is_file() else ""


def takes(function: Callable[..., object], count: int) -> bool:
    """Whether it can be called with this many arguments, as far as its signature tells."""
    try:
        signature(function, follow_wrapped=False).bind(*range(count))
    except (TypeError, ValueError) as error:
        return isinstance(error, ValueError)  # It has no signature.
    return True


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
    text = "".join(report.format()).rstrip()[-20_000:]
    instead = _instead_of_scrapys(error)
    return showable(f"{text}. Write {instead}." if instead else text)


def _instead_of_scrapys(error: BaseException) -> str | None:
    if isinstance(error, AttributeError) and hasattr(type(error.obj), "spider_id"):
        return _FOR_SCRAPYS_ATTRIBUTE.get(error.name or "")
    unknown = isinstance(error, TypeError) and _UNKNOWN_ARGUMENT.match(str(error))
    return _FOR_SCRAPYS_ARGUMENT.get((unknown[1], unknown[2])) if unknown else None
