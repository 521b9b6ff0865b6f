"""Which attributes and keys the user's own code reads, judged from its text."""

import ast
import inspect
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from fetchman2.usercode import source_files

# `dateutil.parser.parse` and `core.start` say nothing about a processor's methods.
_COMMON_WORDS = ("parse", "start", "closed")
_A_PROCESSOR = re.compile(r"(?i)(self|cls|super\(\)|processor|spider)$")


class OwnCode:
    def __init__(self, processor: Any) -> None:
        self._processor = processor
        pipelines = processor.pipelines
        pipelines = pipelines.values() if isinstance(pipelines, Mapping) else pipelines
        self._owners = [processor, *pipelines, *processor.hooks]
        self._classes = _own_classes(processor)
        # One of our own subclasses, such as one that runs another tool's spiders, is not judged.
        self.exists = bool(self._classes) or type(processor).__base__ is object

    def defines(self, name: str) -> bool:
        return any(name in vars(kind) for kind in self._classes)

    def reads_attribute(self, name: str) -> bool:
        return name in self._attributes

    def reads_key(self, key: str) -> bool:
        return key in self._keys

    @cached_property
    def _attributes(self) -> set[str]:
        names = set(self._callbacks_given())
        for node in self._class_nodes():
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                names.add(node.value)  # As a callback's name, or for getattr.
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
                names.update([node.id] if self.defines(node.id) else [])
            elif isinstance(node, ast.Attribute) and self._is_read(node):
                names.add(node.attr)
        for node in self._file_nodes:  # Where `self` is some other object.
            is_outside = isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self"
            if is_outside and isinstance(node, ast.Attribute) and self._is_read(node):
                names.add(node.attr)
        return names | self._names_without_source()

    def _is_read(self, node: ast.Attribute) -> bool:
        if not isinstance(node.ctx, ast.Load):
            return False
        if node.attr not in _COMMON_WORDS:
            return True
        owner = ast.unparse(node.value)
        return bool(_A_PROCESSOR.search(owner)) or any(owner == k.__name__ for k in self._classes)

    def _callbacks_given(self) -> Iterator[str]:
        seeds = self._processor.start_requests
        given = [*self._processor.rules, *(seeds if isinstance(seeds, list | tuple) else [seeds])]
        for holder in given:
            callback = getattr(holder, "callback", None)
            yield str(getattr(callback, "__name__", callback))

    @cached_property
    def _keys(self) -> set[Any]:
        read: list[ast.AST] = []
        for node in [*self._class_nodes(), *self._file_nodes]:
            if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load):
                read.append(node.slice)
            elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("get", "pop"):
                read += node.args[:1]
            elif isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.In | ast.NotIn):
                read.append(node.left)
        keys = {node.value for node in read if isinstance(node, ast.Constant)}
        return keys | self._names_without_source()

    def _functions(self) -> Iterator[Any]:
        for kind in (kind for owner in self._owners for kind in _own_classes(owner)):
            yield from filter(inspect.isfunction, vars(kind).values())

    def _class_nodes(self) -> Iterator[ast.AST]:
        classes = [kind for owner in self._owners for kind in _own_classes(owner)]
        for tree in filter(None, map(_tree_of, [*classes, *self._functions()])):
            yield from ast.walk(tree)

    @cached_property
    def _file_nodes(self) -> list[ast.AST]:
        trees = (ast.parse(file.read_bytes()) for file in source_files(self._owners))
        return [node for tree in trees for node in ast.walk(tree)]

    def _names_without_source(self) -> set[str]:
        """Code that was typed at a prompt counts as reading all that it names."""
        codes = [function.__code__ for function in self._functions() if not _tree_of(function)]
        return {n for code in codes for n in (*code.co_names, *code.co_consts) if type(n) is str}


def _own_classes(owner: object) -> list[type]:
    kinds = type(owner).__mro__[:-1]
    return [kind for kind in kinds if kind.__module__.partition(".")[0] != "fetchman2"]


def _tree_of(definition: Any) -> ast.AST | None:
    try:
        source = inspect.getsource(definition)
        return ast.parse(f"if 1:\n{source}" if source[:1].isspace() else source)
    except (OSError, TypeError, SyntaxError):
        return None
