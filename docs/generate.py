"""Rewrites the parts of the manual that come from the code. `--check` only compares them."""

import re
import subprocess
import sys
from pathlib import Path

DOCS = Path(__file__).parent
SIZES = re.compile(r"(?<=<!-- sizes -->\n).*(?=<!-- /sizes -->)", re.S)


def printed_by(script: str) -> str:
    return subprocess.check_output([sys.executable, DOCS / script], text=True)


pages = {
    "reference.md": printed_by("make_reference.py"),
    "api.md": printed_by("make_api.py"),
    "architecture.md": SIZES.sub(
        printed_by("make_sizes.py"), (DOCS / "architecture.md").read_text()
    ),
}
for name, text in pages.items():
    if "--check" not in sys.argv:
        (DOCS / name).write_text(text)
    elif text != (DOCS / name).read_text():
        sys.exit(f"docs/{name} is out of date. Run: python docs/generate.py")
