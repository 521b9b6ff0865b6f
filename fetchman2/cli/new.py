"""`fetchman2 new`: a project that runs, and whose test passes, before a line is changed."""

import json
import keyword
import re
import shlex
from pathlib import Path
from string import Template

import click

from fetchman2.errors import UsageError
from fetchman2.web import urls
from fetchman2.web.request import Request

TEMPLATES = Path(__file__).with_name("project")


@click.command()
@click.argument("name")
@click.argument("url", default="https://example.com/")
def new(name: str, url: str) -> None:
    """Lay out the folder NAME, with a processor that starts at URL and a passing test."""
    folder = Path(name)
    module = re.sub(r"[-. ]", "_", folder.resolve().name.lower())
    if not re.fullmatch(r"[a-z]\w{0,59}", module, re.ASCII) or keyword.iskeyword(module):
        raise UsageError(
            f"{name!r} cannot name a Python module. Begin with a letter, go on with letters, "
            "digits, - or _, and avoid Python's keywords."
        )
    start = Request(url if "://" in url else f"https://{url}")
    if start.auth:
        raise UsageError("Give the URL without its password, which would be written into the code.")
    files = _files(module, start.url)
    if taken := [path for path in files if (folder / path).exists()]:
        raise UsageError(f"{folder / taken[0]} exists already; nothing was written.")
    try:
        for path, text in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"Cannot write {error.filename}: {error.strerror}.") from None
    click.echo(f"Wrote {folder}/ with processors/{module}.py. Next:\n")
    click.echo(
        f"  cd {shlex.quote(name)}\n  python run.py -o items.jsonl\n  pip install pytest && pytest"
    )


def _files(module: str, url: str) -> dict[str, str]:
    host = urls.host_of(url).removeprefix("www.")
    texts = {"url": url, "host": host, "link": f"{urls.origin_of(url)}/next"}
    values = {name: json.dumps(text) for name, text in texts.items()}  # As Python literals.
    values |= {"module": module, "processor": module.title().replace("_", "") + "Spider"}

    def filled(template: str) -> str:
        return Template((TEMPLATES / f"{template}.tmpl").read_text()).substitute(values)

    return {
        "run.py": filled("run.py"),
        "processors/__init__.py": "",
        f"processors/{module}.py": filled("processor.py"),
        "pipelines/__init__.py": "",
        "pipelines/cleaning.py": filled("pipeline.py"),
        f"tests/test_{module}.py": filled("test.py"),
        "tests/pages/example.html": filled("page.html"),
        "pytest.ini": "[pytest]\npythonpath = .\ntestpaths = tests\n",
        ".gitignore": ".fetchman2/\n__pycache__/\n",
    }
