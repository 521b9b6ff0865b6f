"""What a type checker finds in a user's program."""

import os
import re
import subprocess
import sys
from dataclasses import fields
from inspect import signature
from pathlib import Path

import pytest

import fetchman2
from fetchman2.settings import SettingNames
from fetchman2.web.request import LinkOptions

PROGRAM = """\
from collections.abc import Iterator

from fetchman2 import BaseProcessor, Request, Response, SpiderCore, check


class Shop(BaseProcessor):
    @check
    def bare(self, response: Response, title: str) -> Iterator[Request]:
        self.state["title"] = title
        self.logger.info("%s", self.stats.get_value("done"))
        yield response.follow("a", self.picky, meta={"a": 1}, cb_kwargs={"n": 1})
        yield response.follow("a", metta={"a": 1})  # wrong
        yield from response.follow_all(css="a", priorty=1)  # wrong
        yield response.form({"q": "a"}, callback=self.picky, eror=None)  # wrong

    @check(css="h1")
    def picky(self, response: Response, n: int) -> int:
        return n

    @check(lambda response: response.ok)
    def use(self, response: Response) -> None:
        self.bare(response, "Emma")
        self.bare(response, 1)  # wrong
        self.picky(response, 1).upper()  # wrong


SpiderCore(Shop(), concurrency=1, output="a.csv", max_pages=None, cache="cache")
SpiderCore(Shop(), concurency=1)  # wrong
SpiderCore(Shop(), host_delay="slow")  # wrong
"""


def test_the_typed_names_are_the_real_ones():
    settings = {setting.name for setting in fields(fetchman2.Settings)} - {"downloader"}
    assert set(SettingNames.__annotations__) == settings, "Add the setting to SettingNames too."
    arguments = set(signature(fetchman2.Request).parameters) - {"url", "callback"}
    assert set(LinkOptions.__annotations__) == arguments, "Add it to RequestOptions too."


@pytest.mark.slow
def test_mypy_finds_the_mistakes_and_nothing_else():
    Path("program.py").write_text(PROGRAM)
    root = Path(fetchman2.__file__).parents[1]
    options = ["--follow-imports=silent", f"--config-file={root / 'pyproject.toml'}"]
    options.append(f"--cache-dir={root / '.mypy_cache' / 'users-program'}")
    done = subprocess.run(
        [sys.executable, "-m", "mypy", *options, "program.py"],
        capture_output=True, text=True, env=os.environ | {"MYPYPATH": str(root)},
    )  # fmt: skip
    found = {int(line) for line in re.findall(r"program.py:(\d+): error", done.stdout)}
    wrong = {n for n, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert found == wrong, done.stdout
