"""`recipe = fetchman2`: a buildout part that becomes bin/<part>, with its options baked in."""

import os
import sys
from pathlib import Path
from typing import Any

_SCRIPT = """\
#!{python}
import sys

sys.path[0:0] = {paths!r}

from fetchman2.cli.main import main
from fetchman2.migrate.buildout import with_given

main(with_given({baked!r}, sys.argv[1:]))
"""


class Recipe:
    def __init__(self, buildout: Any, name: str, options: Any) -> None:
        from zc.buildout import UserError

        self._settings = settings = buildout["buildout"]
        self._script = Path(settings["bin-directory"], name)
        self._eggs = options.get("eggs", "").split()
        self._baked = [f"--buildout:directory={settings['directory']}"]
        if options.get("pipeline"):
            self._baked.append(f"--pipeline={Path(settings['directory'], options['pipeline'])}")
        for key, value in sorted(options.items()):
            step, dash, option = key.partition("-")
            if key in ("recipe", "eggs", "pipeline") or key.startswith("_"):
                continue
            if not dash:
                raise UserError(f"[{name}] {key}: expected an option of the form step-option.")
            self._baked.append(f"--{step}:{option}={value}")

    def install(self) -> list[str]:
        # fetchman2 is the one that runs this recipe. An index might hold another of that name.
        paths = [*self._egg_paths(), *filter(None, sys.path)]
        self._script.touch(0o700)  # It may hold a password.
        text = _SCRIPT.format(python=sys.executable, paths=paths, baked=self._baked)
        self._script.write_text(text, "utf-8")
        return [os.fspath(self._script)]

    update = install

    def _egg_paths(self) -> list[str]:
        from zc.buildout.easy_install import install

        settings = self._settings
        found = self._eggs and install(
            self._eggs,
            None if settings.get("offline") == "true" else settings["eggs-directory"],
            links=settings.get("find-links", "").split(),
            index=settings.get("index"),
            path=[settings["develop-eggs-directory"], settings["eggs-directory"], *sys.path],
            newest=False,
        )
        return [distribution.location for distribution in found]


def with_given(baked: list[str], given: list[str]) -> list[str]:
    """An option on the command line replaces the baked one of the same name."""
    names = {argument.partition("=")[0] for argument in given}
    if "--ploneupload" in names:
        names.add("--ploneupload:target")
    return ["migrate", *(it for it in baked if it.partition("=")[0] not in names), *given]
