"""From a file, a folder or a spider's id, and `-a` arguments, to processors."""

import re
from collections.abc import Iterable, Mapping
from inspect import signature
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from fetchman2.catalog import PARTS, load
from fetchman2.errors import UsageError, did_you_mean
from fetchman2.processor.base import BaseProcessor, spider_id_of
from fetchman2.usercode import PROJECT_FOLDER, load_module

Classes = dict[str, type[BaseProcessor]]
_IMPORTS_SCRAPY = re.compile(rb"(?m)^(?:from|import) scrapy\b")


class Spider(NamedTuple):
    id: str
    reference: str  # FILE:Class
    about: str = ""
    error: str = ""  # Why its file cannot be loaded.


def load_processor(reference: str, arguments: Mapping[str, str]) -> BaseProcessor:
    if _is_id(reference):
        reference = _with_id(reference, spiders_in(Path(PROJECT_FOLDER))).reference
    chosen = _choose_class(reference)
    try:
        signature(chosen).bind(**arguments)
    except TypeError as error:
        raise UsageError(f"{chosen.__name__} cannot take these -a arguments: {error}") from None
    return chosen(**arguments)


def spiders_named(references: Iterable[str]) -> list[Spider]:
    """Each is a folder, `FILE[:Class]`, or the id of a spider in processors/."""
    spiders: list[Spider] = []
    project = None
    for reference in references:
        if _is_id(reference):
            project = project or spiders_in(Path(PROJECT_FOLDER))
            spiders.append(_with_id(reference, project))
        elif is_folder(reference):
            spiders += spiders_in(Path(reference))
        else:
            spiders.append(_described(_split(reference)[0], _choose_class(reference)))
    return list(dict.fromkeys(spiders))


def spiders_in(folder: Path) -> list[Spider]:
    """One broken file does not hide the others: it is listed with its error."""
    found, broken = dict[type[BaseProcessor], Path](), []
    if folder == Path(PROJECT_FOLDER) and (root := _scrapy_project_here()):
        found |= load(PARTS["scrapy_project"])(root)
    elif not folder.is_dir():
        raise UsageError(f"There is no folder {str(folder)!r}.")
    for file in sorted(folder.rglob("*.py")):
        if not any(part.startswith(("_", ".")) for part in file.relative_to(folder).parts):
            try:
                found |= dict.fromkeys(_own_classes(_loaded(file)).values(), file)
            except UsageError as error:
                broken.append(Spider(file.stem, str(file), error=str(error)))
    if not (found or broken):
        raise UsageError(f"No file in {folder} defines a subclass of BaseProcessor.")
    return sorted([_described(found[kind], kind) for kind in _without_bases(found)] + broken)


def _without_bases(classes: Iterable[type[BaseProcessor]]) -> list[type[BaseProcessor]]:
    """A class that others extend is a spider too only if it gives an id or a start of its own."""
    bases = {base for kind in classes for base in kind.__mro__[1:]}

    def is_spider(kind: type) -> bool:
        own = [vars(kind).get(name) for name in ("spider_id", "start_requests", "sitemaps")]
        return kind not in bases or any(value and not callable(value) for value in own)

    return [kind for kind in classes if is_spider(kind) and not kind.__name__.startswith("_")]


def _described(file: Path, kind: type[BaseProcessor]) -> Spider:
    stated = kind.spider_id if isinstance(kind.spider_id, str) else ""
    about = (kind.__doc__ or kind.spider_name).strip().partition("\n")[0]
    return Spider(spider_id_of(kind, stated), f"{file}:{kind.__name__}", about)


def is_folder(reference: str) -> bool:
    return Path(reference).is_dir() and not _is_id(reference)


def _is_id(reference: str) -> bool:
    """A project may well keep a spider's output in a folder of the spider's name."""
    path = _split(reference)[0]
    is_path = (
        "/" in reference or reference == PROJECT_FOLDER or path.suffix == ".py" or path.is_file()
    )
    if not is_path and _scrapy_project_here():  # Its package often has a spider's name.
        return True
    return not is_path and Path(PROJECT_FOLDER).is_dir() and not any(path.glob("*.py"))


def _with_id(name: str, spiders: list[Spider]) -> Spider:
    matches = [spider for spider in spiders if spider.id == name]
    if not matches:
        hint = did_you_mean(name, [spider.id for spider in spiders])
        raise UsageError(f"There is no file {name!r}, nor such a spider in the project. {hint}")
    refuse_shared_ids(matches)
    return matches[0]


def refuse_shared_ids(spiders: list[Spider]) -> None:
    first: dict[str, Spider] = {}
    for spider in spiders:
        if not spider.error and (other := first.setdefault(spider.id, spider)) is not spider:
            raise UsageError(
                f"{other.reference} and {spider.reference} would share one queue, "
                f"{spider.id!r}. Give each a spider_id of its own."
            )


def _split(reference: str) -> tuple[Path, str]:
    file, _, class_name = reference.rpartition(":")
    return (Path(file), class_name) if file and class_name.isidentifier() else (Path(reference), "")


def _scrapy_project(folder: Path) -> Path | None:
    folder = folder.resolve()
    return next((f for f in (folder, *folder.parents) if (f / "scrapy.cfg").is_file()), None)


def _scrapy_project_here() -> Path | None:
    """A project of ours may well stand inside the one that it replaces."""
    return None if Path(PROJECT_FOLDER).is_dir() else _scrapy_project(Path())


def _loaded(file: Path) -> ModuleType:
    root = _scrapy_project(file.parent)
    is_in_package = (
        root and file.parent.name != PROJECT_FOLDER and file.with_name("__init__.py").exists()
    )
    if file.is_file() and (is_in_package or _IMPORTS_SCRAPY.search(file.read_bytes())):
        return load(PARTS["scrapy_file"])(file, root)  # type: ignore[no-any-return]
    return load_module(file)


def _classes(module: ModuleType) -> Classes:
    classes = {}
    for name, value in vars(module).items():
        bases = value.__mro__ if isinstance(value, type) else ()
        if BaseProcessor in bases:
            classes[name] = value
        elif any(b.__module__ == "scrapy.spiders" for b in bases) and getattr(value, "name", None):
            root = _scrapy_project(Path(module.__file__ or "").parent)
            classes[name] = load(PARTS["scrapy_spider"])(value, root)
    return classes


def _own_classes(module: ModuleType) -> Classes:
    return {
        name: cls for name, cls in _classes(module).items() if cls.__module__ == module.__name__
    }


def _choose_class(reference: str) -> type[BaseProcessor]:
    file, name = _split(reference)
    module = _loaded(file)
    if name in (classes := _classes(module)):
        return classes[name]
    own = _own_classes(module)
    if name:
        raise UsageError(f"{file} has no processor {name!r}. {did_you_mean(name, list(own))}")
    if not own:
        raise UsageError(f"{file} defines no subclass of BaseProcessor.")
    if len(spiders := _without_bases(own.values()) or list(own.values())) > 1:
        raise UsageError(f"{file} has several processors. Name one: {file}:{' or :'.join(own)}")
    return spiders[0]
