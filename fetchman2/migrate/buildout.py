"""`recipe = fetchman2`: a buildout part that becomes bin/<part>, with its options baked in."""

import sys
from pathlib import Path
from typing import Any

_RECIPE_OPTIONS = ("recipe", "eggs", "pipeline", "executable", "find-links")


class Recipe:
    def __init__(self, buildout: Any, name: str, options: Any) -> None:
        from zc.buildout import UserError
        from zc.recipe.egg import Scripts

        directory = buildout["buildout"]["directory"]
        baked = [f"--buildout:directory={directory}"]
        if options.get("pipeline"):
            baked.append(f"--pipeline={Path(directory, options['pipeline'])}")
        for key, value in sorted(options.items()):
            step, dash, option = key.partition("-")
            if key in _RECIPE_OPTIONS or key.startswith("_"):
                continue
            if not dash:
                raise UserError(f"[{name}] {key}: expected an option of the form step-option.")
            baked.append(f"--{step}:{option}={value}")
        script = {
            "eggs": f"fetchman2\n{options.get('eggs', '')}",
            "entry-points": f"{name}=fetchman2.migrate.buildout:with_baked",
            "scripts": name,
            "initialization": "from fetchman2.cli.main import main",
            "arguments": f"main, {baked!r}",
        }
        self._scripts = Scripts(buildout, name, script)

    def install(self) -> list[str]:
        scripts: list[str] = self._scripts.install()
        for script in scripts:
            Path(script).chmod(0o700)  # It may hold a password.
        return scripts

    update = install


def with_baked(main: Any, baked: list[str]) -> None:
    """An option on the command line replaces the baked one of the same name."""
    given = sys.argv[1:]
    names = {argument.partition("=")[0] for argument in given}
    if "--ploneupload" in names:
        names.add("--ploneupload:target")
    main(["migrate", *(it for it in baked if it.partition("=")[0] not in names), *given])
