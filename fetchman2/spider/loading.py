"""From `FILE[:Class]` and `-a` arguments to a processor."""

import sys
from collections.abc import Mapping
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from inspect import signature
from pathlib import Path
from types import ModuleType

from fetchman2.errors import UsageError, did_you_mean
from fetchman2.processor.base import BaseProcessor
from fetchman2.spider.failures import short_traceback


def load_processor(reference: str, arguments: Mapping[str, str]) -> BaseProcessor:
    file, _, class_name = reference.rpartition(":")
    if not (file and class_name.isidentifier()):
        file, class_name = reference, ""
    chosen = _choose_class(load_module(Path(file)), class_name, file)
    try:
        signature(chosen).bind(**arguments)
    except TypeError as error:
        raise UsageError(f"{chosen.__name__} cannot take these -a arguments: {error}") from None
    return chosen(**arguments)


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


def _choose_class(module: ModuleType, name: str, file: str) -> type[BaseProcessor]:
    classes = {
        known: value
        for known, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, BaseProcessor)
    }
    if name in classes:
        return classes[name]
    own = {known: cls for known, cls in classes.items() if cls.__module__ == module.__name__}
    if name:
        raise UsageError(f"{file} has no processor {name!r}. {did_you_mean(name, list(own))}")
    if not own:
        raise UsageError(f"{file} defines no subclass of BaseProcessor.")
    if len(own) > 1:
        raise UsageError(f"{file} has several processors. Name one: {file}:{' or :'.join(own)}")
    return next(iter(own.values()))
