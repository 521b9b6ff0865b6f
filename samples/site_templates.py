"""Learn where a saved site keeps its content, then print the rules and one page as Markdown.

python samples/site_templates.py FOLDER_OF_HTML
"""

import sys
from pathlib import Path

from fetchman2.content import extract, learn_templates

paths = sorted(Path(sys.argv[1]).rglob("*.html")) if len(sys.argv) == 2 else []
if not paths:
    sys.exit(__doc__)

templates = learn_templates(path.read_text("utf-8", "replace") for path in paths)
print(templates)

html = paths[0].read_text("utf-8", "replace")
page = templates.extract(html) or extract(html)
print(f"{page.title}: {page.word_count} words on {', '.join(page.keywords)}\n")
print(page.markdown)
