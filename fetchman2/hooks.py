"""Collects the hooks' methods in the order that they are called, and refuses misspelt ones."""

import re
from collections.abc import Callable, Sequence
from inspect import getattr_static, isfunction
from typing import Any

from fetchman2.errors import UsageError
from fetchman2.extension import Hook
from fetchman2.processor.base import BaseProcessor

METHODS = [name for name in vars(Hook) if not name.startswith("_")]
PROCESSOR_METHODS = ["before_request", "after_response"]
_LIKE_A_METHOD = re.compile(
    r"(?:before|after|on|process)_?(request|response|download|task)s?|(open|close)_spider"
)


class Hooks:
    def __init__(
        self, processor: BaseProcessor, own: Sequence[Any], features: Sequence[Any]
    ) -> None:
        """The processor comes first, then the user's `own` hooks."""
        _check_processor(processor)
        for hook in own:
            _check_hook(hook)
        others = [*own, *features]
        self.before_request = _methods("before_request", processor, *others)
        self.after_response = _methods("after_response", processor, *others)
        self.open = _methods("open", *others)
        self.after_download = _methods("after_download", *others)
        self.after_task = _methods("after_task", *others)
        self.last_requests = _methods("last_requests", *others)
        self.review = _methods("review", *others)
        self.cached_answer = [f.cached_answer for f in features if hasattr(f, "cached_answer")]
        self.close = _methods("close", *others)


def _methods(name: str, *owners: Any) -> list[Callable[..., Any]]:
    """Those that a subclass of Hook has left as they were need no call."""
    found = (getattr(owner, name) for owner in owners if hasattr(owner, name))
    return [method for method in found if getattr(method, "__func__", 0) is not vars(Hook)[name]]


def _check_hook(hook: Any) -> None:
    if isinstance(hook, type):
        raise UsageError(f"hooks takes objects, not classes: write {hook.__name__}().")
    lacking = [name for name in METHODS if not _methods(name, hook)]
    for name in _public_methods(hook):
        if like := name not in METHODS and _LIKE_A_METHOD.fullmatch(name.lower()):
            meant = next(method for method in METHODS if method.endswith(like[1] or like[2]))
            if meant in lacking:
                raise _near_miss(hook, name, meant)
        elif name not in METHODS:
            _refuse_near_miss(hook, name, lacking, 0.8)
    if len(lacking) == len(METHODS):
        raise UsageError(f"{hook!r} is no hook: it has none of {', '.join(METHODS)}.")


def _check_processor(processor: BaseProcessor) -> None:
    """Its callbacks may have any name, so only the nearest misses count."""
    lacking = [name for name in PROCESSOR_METHODS if not hasattr(processor, name)]
    for name in _public_methods(processor):
        if name not in PROCESSOR_METHODS and name[:1] in "ab":
            _refuse_near_miss(processor, name, lacking, 0.88)


def _public_methods(owner: Any) -> list[str]:
    names = (name for name in dir(owner) if not name.startswith("_"))
    return [name for name in names if isfunction(getattr_static(owner, name, None))]


def _refuse_near_miss(owner: Any, name: str, lacking: list[str], likeness: float) -> None:
    from difflib import get_close_matches

    meant = get_close_matches(name.lower(), METHODS, n=1, cutoff=likeness)
    if meant and meant[0] in lacking:
        raise _near_miss(owner, name, meant[0])


def _near_miss(owner: Any, name: str, meant: str) -> UsageError:
    return UsageError(
        f"{type(owner).__name__}.{name} would never be called. Did you mean {meant}? "
        "If it is a method of your own, give it another name."
    )
