"""What funnelweb's own files say: its blueprints' names and options, and its buildout parts."""

import re
from pathlib import Path

from fetchman2.errors import UsageError
from fetchman2.migrate.ini import Entry, read_entries

CACHE = "transmogrify.webcrawler.cache"  # At the end of a pipeline, it is localupload.
BLUEPRINTS = {
    "collective.transmogrifier.sections.inserter": "inserter",
    "collective.transmogrifier.sections.condition": "drop",
    "transmogrify.webcrawler": "crawler",
    CACHE: "cache",
    "transmogrify.webcrawler.typerecognitor": "typeguess",
    "transmogrify.htmlcontentextractor": "template",
    "transmogrify.htmlcontentextractor.auto": "templateauto",
    "transmogrify.pathsorter": "addfolders",
    "transmogrify.siteanalyser.attach": "attachmentguess",
    "transmogrify.siteanalyser.defaultpage": "indexguess",
    "transmogrify.siteanalyser.hidefromnav": "hideguess",
    "transmogrify.siteanalyser.pathsorter": "addfolders",
    "transmogrify.siteanalyser.relinker": "relinker",
    "transmogrify.siteanalyser.sitemapper": "sitemapper",
    "transmogrify.siteanalyser.title": "titleguess",
    "transmogrify.siteanalyser.urltidy": "urltidy",
    "transmogrify.ploneremote.remoteconstructor": "ploneupload",
    "transmogrify.ploneremote.remotenavigationexcluder": "plonehide",
    "transmogrify.ploneremote.remoteprune": "ploneprune",
    "transmogrify.ploneremote.remoteredirector": "plonealias",
    "transmogrify.ploneremote.remoteschemaupdater": "ploneupdate",
    "transmogrify.ploneremote.remoteworkflowupdater": "plonepublish",
}
# Its pipelines spell these out. Each is accepted with the one value that holds here.
FIXED_OPTIONS = {
    "default_containers": "Folder",
    "default_pages": "index.html index index-html index.asp index.php",
    "disable": "False",
    "exclude-from-navigation-key": "_exclude-from-navigation",
    "html_keys": "text",
    "key": "_exclude-from-navigation",
    "mode": "links",
    "path-key": "_path",
    "transitions": "submit publish",
    "transitions-key": "_transitions",
    "type-key": "_type",
}
_RECIPES = ("funnelweb", "mr.migrator", "fetchman2")
_NO_STEP_OPTIONS = ("recipe", "eggs", "pipeline", "scripts", "interpreter", "arguments", "<")
_REFERENCE = re.compile(r"\$\$|\$\{([^:}]*):([^}]+)\}")
_MAX_NESTING, _MAX_VALUE = 20, 1024 * 1024

Sections = dict[str, dict[str, Entry]]


def from_buildout(file: Path, entries: list[Entry]) -> list[Entry]:
    """The pipeline that a buildout's part amounts to. Any other file's entries stay as they are."""
    if not any(
        it.option == "recipe" or (it.section, it.option) == ("buildout", "extends")
        for it in entries
    ):
        return entries
    sections = _sections(file, entries, _MAX_NESTING)
    if "transmogrifier" in sections:
        return entries
    directory = str(file.resolve().parent)
    sections.setdefault("buildout", {}).setdefault("directory", Entry("", "", "", "=", [directory]))
    part = _part(file, sections)
    pipeline = [Entry("buildout", "directory", str(file), "=", [directory])]
    for key, entry in sections[part].items():
        step, dash, option = key.partition("-")
        if key == "pipeline":
            step, option = "transmogrifier", "include"
        elif key in _NO_STEP_OPTIONS or key.startswith("_"):
            continue
        elif not dash:
            raise UsageError(f"{entry.where}: expected an option of the form step-option.")
        lines = _value(sections, part, key, _MAX_NESTING).splitlines()
        pipeline.append(Entry(step, option, entry.where, "=", lines))
    return pipeline


def _sections(file: Path, entries: list[Entry], depth: int) -> Sections:
    """With those of the files that it extends. URLs are not fetched: they pin versions."""
    if not depth:
        raise UsageError(f"{file} extends itself.")
    sections: Sections = {}
    extended = (it.lines for it in entries if (it.section, it.option) == ("buildout", "extends"))
    for name in " ".join(next(extended, [])).split():
        if "://" not in name:
            base = file.parent / name
            for section, options in _sections(base, read_entries(base, name), depth - 1).items():
                sections.setdefault(section, {}).update(options)
    for entry in filter(lambda it: it.option, entries):
        options = sections.setdefault(entry.section, {})
        before = options[entry.option].lines if entry.option in options else []
        lines = entry.applied_to(before)
        options[entry.option] = Entry(entry.section, entry.option, entry.where, "=", lines)
    return sections


def _part(file: Path, sections: Sections) -> str:
    def words(section: str, option: str) -> list[str]:
        entry = sections[section].get(option)
        return re.split(r"[\s:<>=]+", " ".join(entry.lines)) if entry else [""]

    parts = [name for name in sections if words(name, "recipe")[0] in _RECIPES]
    parts = [name for name in parts if name in words("buildout", "parts")] or parts
    if len(parts) != 1:
        found = f"It has {' and '.join(parts)}." if parts else "It has none."
        raise UsageError(
            f"{file} is a buildout, and needs one part with recipe = funnelweb. {found}"
        )
    return parts[0]


def _value(sections: Sections, section: str, option: str, depth: int) -> str:
    entry = sections[section][option]

    def substitute(match: re.Match[str]) -> str:
        other = match[1] or section
        is_known = match[2] in sections.get(other, ())
        return _value(sections, other, match[2], depth - 1) if is_known else match[0]

    if not depth:
        raise UsageError(f"{entry.where}: {section}:{option} refers to itself.")
    if len(value := _REFERENCE.sub(substitute, "\n".join(entry.lines))) > _MAX_VALUE:
        raise UsageError(f"{entry.where}: the value is over {_MAX_VALUE:,} characters.")
    return value
