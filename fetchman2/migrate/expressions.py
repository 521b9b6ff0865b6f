"""Expressions in a pipeline: `python:`, `string:`, `not:`, `exists:` and paths.

A pipeline is trusted code. Only its own text is ever compiled, never a value from a page.
"""

import datetime
import re
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

Evaluate = Callable[[dict[str, Any]], Any]

_CONSTANTS = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(
    ("false", "no", "off"), False
)
_PLACEHOLDER = re.compile(r"\$(?:(\$)|\{([^}]*)\}|(\w+))")
_PATH = re.compile(r"[A-Za-z_]\w*(/[^/\s]+)*")


class _Modules:
    def __getitem__(self, name: str) -> Any:
        return import_module(name)


BUILT_INS = {"modules": _Modules(), "nothing": None, "datetime": datetime}


def constant(source: str) -> bool | None:
    """The value of an expression that is plainly true or false."""
    return _CONSTANTS.get(source.strip().removeprefix("python:").strip().lower())


def compile_expression(source: str) -> Evaluate:
    """Raises SyntaxError."""
    if (value := constant(source)) is not None:
        return lambda _: value
    kind, colon, body = source.strip().partition(":")
    match kind + colon:
        case "python:":
            code = compile(f"({body}\n)", "<pipeline>", "eval")
            return lambda scope: eval(code, scope)
        case "string:":
            return _string(body)
        case "not:":
            inner = compile_expression(body)
            return lambda scope: not inner(scope)
        case "exists:":
            missing = object()
            path = _path(body, lambda _: missing)
            return lambda scope: path(scope) is not missing
        case "path:":
            return _path(body)
    return _path(source)


def _string(template: str) -> Evaluate:
    parts = {
        match[0]: compile_expression(match[2] or match[3] or "")
        for match in _PLACEHOLDER.finditer(template)
        if not match[1]
    }

    def fill(match: re.Match[str], scope: dict[str, Any]) -> str:
        value = match[1] or parts[match[0]](scope)
        return "" if value is None else str(value)

    return lambda scope: _PLACEHOLDER.sub(lambda match: fill(match, scope), template)


def _path(source: str, otherwise: Evaluate | None = None) -> Evaluate:
    path, bar, rest = (part.strip() for part in source.partition("|"))
    if not _PATH.fullmatch(path):
        raise SyntaxError("expected python:, string: or a path such as item/_path")
    if bar:
        otherwise = compile_expression(rest)

    def traverse(scope: dict[str, Any]) -> Any:
        value: Any = scope
        try:
            for name in path.split("/"):
                is_lookup = isinstance(value, Mapping | _Modules)
                value = value[name] if is_lookup else getattr(value, name)
        except (KeyError, AttributeError):
            if otherwise is None:
                raise
            return otherwise(scope)
        return value() if callable(value) else value

    return traverse
