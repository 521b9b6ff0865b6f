"""The syntax of a pipeline file. configparser has neither line numbers nor `+=` and `-=`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from fetchman2.errors import UsageError
from fetchman2.textfiles import read_text

_HEADER = re.compile(r"\[\s*([^\]\s][^\]]*?)\s*\]\s*(?:[#;].*)?")
_OPTION = re.compile(r"([^\s=:\[]+?)\s*(\+=|-=|=|:)\s*(.*)")
_COMMENT = re.compile(r"""("[^"]*"|'[^']*')|(?:^|\s)[#;]\s.*""")
_QUOTED = re.compile(r"""(["'])((?:(?!\1).)*)\1""")
_LITERAL_OPTIONS = ("patterns", "subs", "login_fields")


@dataclass
class Entry:
    """One assignment. A section's header is an entry without an option."""

    section: str
    option: str
    where: str
    operator: str = "="
    lines: list[str] = field(default_factory=list)

    def applied_to(self, lines: list[str]) -> list[str]:
        if self.operator == "-=":
            return [line for line in lines if line not in self.lines]
        return [*lines, *self.lines] if self.operator == "+=" else self.lines


def read_entries(file: Path, label: str) -> list[Entry]:
    return list(_parse(read_text(file, "The pipeline", max_megabytes=1), label))


def _parse(text: str, label: str) -> Iterator[Entry]:
    section, indent = None, 0
    entry: Entry | None = None
    seen: dict[tuple[str, str, str], int] = {}
    for number, raw in enumerate(re.split(r"\r\n?|\n", text), 1):
        line, where = raw.strip(), f"{label}, line {number}"
        if not line or line[0] in "#;":
            continue
        depth = len(raw) - len(raw.lstrip())
        if entry is not None and depth > indent:
            entry.lines += _value_of(entry.option, line)
        elif header := _HEADER.fullmatch(line):
            section, entry = header[1], None
            yield Entry(section, "", where)
        elif section is None:
            raise UsageError(f"{where}: expected a [section] first.")
        elif option := _OPTION.fullmatch(line):
            name, operator, value = option[1], option[2].replace(":", "="), option[3]
            if (first := seen.setdefault((section, name, operator), number)) != number:
                raise UsageError(f"{where}: {section}:{name} is already set on line {first}.")
            entry, indent = Entry(section, name, where, operator, _value_of(name, value)), depth
            yield entry
        else:
            raise UsageError(f"{where}: expected `option = value`, or an indented continuation.")


def _value_of(option: str, line: str) -> list[str]:
    if option not in _LITERAL_OPTIONS:
        line = _COMMENT.sub(lambda match: match[1] or "", line).rstrip()
        line = quoted[2] if (quoted := _QUOTED.fullmatch(line)) else line
    return [line] if line else []


def parse_arguments(arguments: list[str]) -> list[Entry]:
    """`--step:option=value`, where a repeat adds a line. A bare option is true."""
    entries: dict[tuple[str, str, str], Entry] = {}
    for argument in arguments:
        argument = re.sub(r"^--ploneupload=", "--ploneupload:target=", argument)
        match = re.fullmatch(r"(?s)--([^\s:=]+):([^\s=]+?)(?:([+-]?=)(.*))?", argument)
        if match is None:
            # The rest of it, or all of a stray value, may be a password.
            shown = repr(argument.partition("=")[0]) if argument.startswith("-") else "a bare value"
            raise UsageError(f"Expected --step:option=value, not {shown}. See --help.")
        section, option, operator, value = match.groups()
        key, where = (section, option, operator or "="), f"--{section}:{option}"
        entry = entries.setdefault(key, Entry(section, option, where, key[2]))
        entry.lines += filter(None, map(str.strip, (value if operator else "true").split("\n")))
    return list(entries.values())
