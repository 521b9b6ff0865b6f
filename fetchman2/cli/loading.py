"""From `FILE[:Class]` and `-a` arguments to a processor."""

from collections.abc import Mapping
from inspect import signature
from pathlib import Path
from types import ModuleType

from fetchman2.errors import UsageError, did_you_mean
from fetchman2.processor.base import BaseProcessor
from fetchman2.usercode import load_module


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
