"""What `Request(render=...)` may ask of the browser. It is data, so that it can be queued."""

from collections.abc import Mapping
from typing import Any

from fetchman2.errors import UsageError, did_you_mean

OPTIONS = ["wait_for", "actions", "images", "frames"]
ACTIONS: dict[str, tuple[Any, ...]] = {  # The types of each one's arguments.
    "click": (str,),
    "hover": (str,),
    "fill": (str, str),
    "select": (str, str),
    "press": (str, str),
    "wait_for": (str,),
    "wait": (int | float,),
    "scroll": (int,),
    "evaluate": (str,),
}


def checked_render(render: Any) -> Any:
    """True, or a dict of options. A bare string is a selector to wait for."""
    if render is True:
        return True
    if isinstance(render, str):
        return {"wait_for": render}
    if not isinstance(render, Mapping):
        raise UsageError(f"render takes True, a CSS selector or a dict, not {render!r}.")
    for name in render:
        if name not in OPTIONS:
            raise UsageError(f"render has no option {name!r}. {did_you_mean(str(name), OPTIONS)}")
    options = dict(sorted(render.items()))
    if "actions" in options:
        options["actions"] = [_checked_action(action) for action in options["actions"]]
    return options


def _checked_action(action: Any) -> list[Any]:
    if not (isinstance(action, tuple | list) and action and isinstance(action[0], str)):
        raise UsageError("A page action is a tuple, such as ('click', '#more').")
    name, *arguments = action
    if name not in ACTIONS:
        raise UsageError(f"No page action {name!r}. {did_you_mean(name, list(ACTIONS))}")
    kinds = ACTIONS[name]
    if len(arguments) != len(kinds) or not all(map(isinstance, arguments, kinds)):
        wanted = ", ".join("text" if kind is str else "a number" for kind in kinds)
        raise UsageError(f"The page action {name!r} takes: {wanted}.")
    return [name, *arguments]
