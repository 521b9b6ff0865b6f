"""For MkDocs: makes pages of the files that the manual links to outside `docs/`."""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
PAGES = {
    "README.md": "index.md",
    "CONTRIBUTING.md": "contributing.md",
    "CHANGELOG.md": "changelog.md",
}


def on_files(files: Files, config: Any) -> Files:
    for name, page in PAGES.items():
        text = re.sub(r"\]\((?!https?:|#)", "](../", (ROOT / name).read_text())
        files.append(File.generated(config, page, content=text.replace("](../docs/", "](")))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    for name, page in PAGES.items():
        markdown = markdown.replace(f"](../{name}", f"]({page}")
    # Samples and the like are in the checkout, and not on the site.
    return re.sub(r"\[([^]]+)\]\(\.\./[^)]*\)", r"\1", markdown)
