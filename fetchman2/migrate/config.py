"""A pipeline's sections: files and arguments layered over the steps' defaults, and checked."""

import os
import re
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

from fetchman2.errors import UsageError, did_you_mean
from fetchman2.migrate import funnelweb
from fetchman2.migrate.blueprints import blueprint_named
from fetchman2.migrate.expressions import constant
from fetchman2.migrate.ini import Entry, read_entries
from fetchman2.secrets import MASK, is_secret

MAIN = "transmogrifier"
REMOTE = "funnelweb.remote"
MAX_VALUE = 1024 * 1024
_REFERENCE = re.compile(r"\$\$|\$\{([^}]*)\}")
_URL_PASSWORD = re.compile(r"(://[^/:@\s]*:)(?!\$\{)(.*)@")
_HAS_LOGIN = re.compile(r"(?i)https?://[^/:]*:(?!\d+/)")
_FIELD = re.compile(r"(?m)^([^=\n]*=\s*)(?!\s|\$\{)(.+)")


class Option(NamedTuple):
    default: str
    help: str


class Options(dict[str, str]):
    """One section's final values. Its errors say where the value was written."""

    def __init__(self, section: str) -> None:
        self.section = section
        self.places: dict[str, str] = {}

    def where(self, option: str) -> str:
        place, name = self.places.get(option), f"{self.section}:{option}"
        return name if place in (None, f"--{name}") else f"{place}: {name}"

    def error(self, option: str, problem: str) -> UsageError:
        return UsageError(f"{self.where(option)}: {problem}")

    def lines(self, option: str) -> list[str]:
        return [line for line in self[option].split("\n") if line]

    def flag(self, option: str) -> bool:
        value = {"": False, "0": False, "1": True}.get(self[option], constant(self[option]))
        if value is None:
            raise self.error(option, f"expected true or false, not {self[option]!r}.")
        return value

    def number(self, option: str) -> int | None:
        if self[option] and not self[option].isdecimal():
            raise self.error(option, f"expected a whole number, not {self[option]!r}.")
        return int(self[option]) if self[option] else None

    def patterns(self, option: str) -> list[re.Pattern[str]]:
        try:
            return [re.compile(line) for line in self.lines(option)]
        except re.error as error:
            raise self.error(option, f"{error.pattern!r} is no regex: {error}.") from None


class Config:
    def __init__(self, file: str | Path | None, overrides: list[Entry]) -> None:
        self._entries: dict[str, dict[str, list[Entry]]] = {}
        self._places: dict[str, str] = {}
        self._values: dict[tuple[str, str], str] = {}
        self._resolving: list[tuple[str, str]] = []
        self._include(REMOTE, Path(), ())
        self._standard = set(self._entries) | set(self._written(MAIN, "pipeline").split())
        if file is not None:
            entries = funnelweb.from_buildout(Path(file), read_entries(Path(file), str(file)))
            self._add(entries, Path(file).parent, ())
        self._add(overrides, Path(), ())
        self.pipeline = self.value(MAIN, "pipeline").split()
        self.sections = {name: self._checked(name) for name in (MAIN, *self.pipeline)}
        self._refuse_strays()

    def _add(self, entries: list[Entry], folder: Path, including: tuple[Path, ...]) -> None:
        includes = [e for e in entries if (e.section, e.option) == (MAIN, "include")]
        for entry in includes:
            for name in " ".join(entry.lines).split():
                try:
                    if name != REMOTE:  # It lies under everything already.
                        self._include(name, folder, including)
                except (UsageError, ImportError) as error:
                    raise UsageError(f"{entry.where}: cannot include {name!r}. {error}") from None
        for entry in sorted(entries, key=lambda e: ("=", "-=", "+=").index(e.operator)):
            self._places.setdefault(entry.section, entry.where)
            section = self._entries.setdefault(entry.section, {})
            if entry.option and entry not in includes:
                section.setdefault(entry.option, []).append(entry)

    def _include(self, name: str, folder: Path, including: tuple[Path, ...]) -> None:
        package, colon, inside = name.partition(":")
        file = Path(str(files(package) / inside)) if colon else folder / name
        if name == REMOTE:
            file = Path(__file__).with_name("remote.cfg")
        if file.resolve() in including:
            raise UsageError("It includes itself.")
        self._add(read_entries(file, name), file.parent, (*including, file.resolve()))

    def blueprint(self, section: str) -> Any:
        entries = self._entries.get(section, {}).get("blueprint")
        name = self._blueprint_name(section)
        if name == funnelweb.CACHE and section != "cache" and not self._follows_crawler(section):
            name = "localupload"
        try:
            return blueprint_named(name)
        except UsageError as error:
            listings = self._entries[MAIN]["pipeline"]
            naming = (it.where for it in listings if section in " ".join(it.lines).split())
            place = self._places.get(section) or next(naming, listings[-1].where)
            raise UsageError(f"{entries[-1].where if entries else place}: {error}") from None

    def _blueprint_name(self, section: str) -> str:
        entries = self._entries.get(section, {}).get("blueprint")
        return "".join(entries[-1].lines) if entries else section

    def _follows_crawler(self, section: str) -> bool:
        steps = self._written(MAIN, "pipeline").split()
        before = self._blueprint_name(steps[steps.index(section) - 1]) if section in steps else ""
        return funnelweb.BLUEPRINTS.get(before, before) == "crawler"

    def declared(self, section: str) -> dict[str, Option]:
        if section == "buildout":
            return {"directory": Option(os.getcwd(), "")}
        if section == MAIN:
            return {"pipeline": Option("", "The steps, in order"), "include": Option("", "")}
        is_step = section in self._standard or "blueprint" in self._entries.get(section, {})
        if is_step or section in getattr(self, "pipeline", ()):
            declared = dict(getattr(self.blueprint(section), "declared", {}))
            condition = declared.get("condition", Option("", ""))
            if (
                self._blueprint_name(section) in funnelweb.BLUEPRINTS
                and constant(condition.default) is False
            ):
                # It is funnelweb's pipeline that turns the guesses off, and not its blueprints.
                declared["condition"] = condition._replace(default="python:True")
            return declared
        return {}

    def _written(self, section: str, option: str) -> str:
        """The value after `-=` and `+=`, with its references still in it."""
        default = self.declared(section).get(option, Option("", "")).default
        lines = default.split("\n") if default else []
        for entry in self._entries.get(section, {}).get(option, ()):
            lines = entry.applied_to(lines)
        return "\n".join(lines)

    def _names(self, section: str) -> list[str]:
        names = dict.fromkeys([*self.declared(section), *self._entries.get(section, ())])
        return [name for name in names if not name.startswith("@")]

    def _where(self, section: str, option: str) -> str:
        entries = self._entries.get(section, {}).get(option)
        return entries[-1].where if entries else f"--{section}:{option}"

    def value(self, section: str, option: str) -> str:
        key = section, option
        if key not in self._values:
            where = self._where(*key)
            if key in self._resolving:
                raise UsageError(f"{where}: ${{{section}:{option}}} refers to itself.")
            self._resolving.append(key)
            written = self._written(*key)
            value = _REFERENCE.sub(lambda match: self._substitute(match, where), written)
            if len(value) > MAX_VALUE:
                raise UsageError(f"{where}: the value is over {MAX_VALUE:,} characters.")
            self._values[self._resolving.pop()] = value
        return self._values[key]

    def _substitute(self, match: re.Match[str], where: str) -> str:
        section, _, option = (match[1] or "").partition(":")
        if section == "env":
            if option not in os.environ:
                raise UsageError(f"{where}: the variable {option} is not set.")
            return os.environ[option]
        if option in self._names(section):
            return self.value(section, option)
        if match[1] is None or "string:" in match.string[: match.start()]:
            return match[0]
        raise UsageError(f"{where}: {match[0]} names no ${{section:option}}.")

    def options(self, section: str) -> Options:
        options = Options(section)
        for name in self._names(section):
            options[name] = self.value(section, name)
            options.places[name] = self._where(section, name)
        return options

    def _checked(self, section: str) -> Options:
        known = list(self.declared(section))
        options = self.options(section)
        if known and (section == MAIN or not self.blueprint(section).takes_any_option):
            for name in options:
                fixed = funnelweb.FIXED_OPTIONS.get(name)
                if name in (*known, "blueprint") or fixed == " ".join(options[name].split()):
                    continue
                hint = f"It can only be {fixed!r} here." if fixed else did_you_mean(name, known)
                raise options.error(name, f"unknown option. {hint}")
        return options

    def _refuse_strays(self) -> None:
        """A section that nothing uses is a misspelt one."""
        used = {*self._standard, *self.pipeline, "buildout", *(name for name, _ in self._values)}
        for name, options in self._entries.items():
            if name not in used and "blueprint" not in options:
                hint = did_you_mean(name, [MAIN, *self.pipeline])
                raise UsageError(f"{self._places[name]}: unknown step {name!r}. {hint}")

    def described(self, section: str) -> Iterator[tuple[str, str, str]]:
        """Each option's name, its value as written but without passwords, and its help."""
        declared = self.declared(section)
        for name in self._names(section):
            meaning = self._written(section, f"@{name}") or declared.get(name, ("", ""))[1]
            yield name, self._without_secrets(name, self._written(section, name)), meaning

    def _without_secrets(self, option: str, written: str) -> str:
        if option == "login_fields":  # As in a recording, all that a login posts is secret.
            return _FIELD.sub(rf"\1{MASK}", written)
        hidden = [
            value
            for (_, name), resolved in self._values.items()
            for field, value in _FIELD.findall(resolved)
            if name == "login_fields" or is_secret(field.strip("= \t"))
        ]
        hidden += [found[1] for found in _URL_PASSWORD.findall("\n".join(self._values.values()))]
        if written and written in hidden:  # A URL or a login refers to it.
            return MASK
        has_login = option == "target" or _HAS_LOGIN.match(written)
        return _URL_PASSWORD.sub(r"\1***@", written) if has_login else written

    def show(self) -> str:
        """The whole pipeline as one file, which runs as it stands."""
        lines = []
        others = [name for name in self._entries if self._entries[name]]
        for section in dict.fromkeys([*self.sections, *others]):
            lines.append(f"\n[{section}]")
            for name, value, meaning in self.described(section):
                if (section, name) != (MAIN, "include"):
                    value = f"\n{value}".replace("\n", "\n    ") if "\n" in value else f" {value}"
                    lines += [f"# {line}" for line in meaning.splitlines()]
                    lines.append(f"{name} ={value}".rstrip())
        return "\n".join(lines).lstrip()
