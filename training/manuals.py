"""Label pages of Debian's manuals, whose markup says exactly where their content is.

    python training/manuals.py manuals.jsonl.gz [--root FOLDER] [--held-out] [--most PAGES]

The packages must be installed, or unpacked into FOLDER with `dpkg -x`.
"""

import argparse
import gzip
import json
import random
from pathlib import Path
from typing import NamedTuple

import lxml.html
from lxml import etree


class Manual(NamedTuple):
    folder: str  # Under /usr/share.
    content: str
    drop: str = "/.."


_DOCBOOK = "//div[@class='navheader' or @class='navfooter']"
_TEXINFO = "//*[@class='header' or @class='nav-panel']"
_ASCIIDOC = "//div[@id='footer']"
_MAIN = "//*[@role='main']"
_DOXYGEN = "//div[@class='contents'] | //div[@class='headertitle']"
TRAINING = {
    "apache2-doc": Manual(
        "doc/apache2-doc/manual/en",
        "//div[@id='page-content']",
        "//div[@id='quickview' or @class='toplang']",
    ),
    "asymptote-doc": Manual("doc/asymptote/html", "//body", _TEXINFO),
    "cargo-doc": Manual(
        "doc/cargo/doc", "//section[@id='main-content']", "//pre[contains(@class, 'line-numbers')]"
    ),
    "debian-faq": Manual("doc/debian/FAQ", "//body", _DOCBOOK),
    "debian-reference-ja": Manual("debian-reference", "//body", _DOCBOOK),
    "exim4-doc-html": Manual(
        "doc/exim4-doc-html",
        "//div[@id='content']",
        "//a[contains(@class, '_page')] | //div[@id='toc']",
    ),
    "git-doc": Manual("doc/git-doc", "//body", _ASCIIDOC),
    "gnuplot-doc": Manual(
        "doc/gnuplot/htmldocs", "//body", "//div[@class='navigation'] | //address"
    ),
    "libcommons-io-java-doc": Manual("doc/libcommons-io-java/api", "//main"),
    "libeigen3-doc": Manual("doc/libeigen3-dev/html", _DOXYGEN, "//span[@class='lineno']"),
    "libfftw3-doc": Manual("doc/libfftw3-dev/html", "//body", _TEXINFO),
    "libglib2.0-doc": Manual(
        "gtk-doc/html",
        "//body",
        "//*[@class='navigation' or @class='footer' or @class='listing_lines']",
    ),
    "freetype2-doc": Manual("doc/libfreetype-dev/reference", "//article"),
    "maxima-doc": Manual("doc/maxima-doc/html", "//body", _TEXINFO),
    "mkdocs-doc": Manual("doc/mkdocs/html", _MAIN),
    "nodejs-doc": Manual("doc/nodejs/api", "//div[@id='apicontent']"),
    "ntpsec-doc": Manual("doc/ntpsec-doc/html", "//body", _ASCIIDOC),
    "postgresql-doc-15": Manual("doc/postgresql-doc-15/html", "//body", _DOCBOOK),
    "python3.11-doc": Manual("doc/python3.11/html", _MAIN),
    "python-mpmath-doc": Manual("doc/python-mpmath-doc/html", _MAIN),
    "python-sqlalchemy-doc": Manual("doc/python-sqlalchemy-doc/html", "//div[@id='docs-body']"),
    "slurm-wlm-doc": Manual("doc/slurm-wlm/html", _MAIN),
    "sqlite3-doc": Manual(
        "doc/sqlite3",
        "//body",
        "//div[@class='nosearch'][.//div[@id='submenu']] | //*[@id='toc_sub']",
    ),
    "valgrind": Manual(
        "doc/valgrind/html", "//body", "//table[@class='nav' or @summary='Navigation footer']"
    ),
}
# Only for the final score: nothing may be trained or tuned on these.
HELD_OUT = {
    "erlang-doc": Manual("doc/erlang-doc", "//div[@id='content']", "//div[@class='footer']"),
    "octave-doc": Manual("doc/octave", "//body[not(//meta[@http-equiv='Refresh'])]", _TEXINFO),
    "postfix-doc": Manual("doc/postfix/html", "//body"),
    "python-django-doc": Manual("doc/python-django-doc/html", "//div[@id='yui-main']"),
    "swi-prolog-doc": Manual("swi-prolog/doc", "//body", "//div[@class='navigate']"),
}
_LARGEST = 400_000  # Bytes, for a page of a sample. Larger ones would take most of the training.
_LINES = "p div li dt dd td th pre br h1 h2 h3 h4 h5 h6 caption text summary section"


def known_text(html, manual):
    """Read without any of fetchman2's code."""
    root = lxml.html.fromstring(html.encode(), parser=lxml.html.HTMLParser(encoding="utf-8"))
    hidden = "//*[contains(translate(@style, ' ', ''), 'display:none')]"
    for element in root.xpath(f"//script | //style | {hidden} | {manual.drop}"):
        element.drop_tree()
    for block in root.iter(*_LINES.split()):
        block.tail = f"\n{block.tail or ''}"
        block.text = f"\n{block.text or ''}"
    return "\n".join(element.text_content() for element in root.xpath(manual.content))


def rows(manuals, root, most=None):
    """A sample of each manual's pages, in the form that train.py reads."""
    for package, manual in manuals.items():
        folder = Path(root, "usr/share", manual.folder)
        paths = sorted(path for path in folder.rglob("*.html") if not path.is_symlink())
        if not paths:
            raise SystemExit(f"No pages in {folder}: install {package}.")
        random.Random(0).shuffle(paths)
        found = 0
        for path in paths:
            if most and path.stat().st_size > _LARGEST:
                continue
            html = path.read_text("utf-8", errors="replace")
            try:
                text = known_text(html, manual)
            except (etree.ParserError, ValueError):  # Empty, or with control characters.
                continue
            if text.strip():
                name = path.relative_to(folder)
                url = f"http://{package.replace('.', '-')}.example/{name}"
                yield {
                    "id": f"{package}/{name}",
                    "url": url,
                    "page_type": "manual",
                    "html": html,
                    "text": text,
                }
                if (found := found + 1) == most:
                    break


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("output", type=Path)
    parser.add_argument("--root", default="/")
    parser.add_argument("--held-out", action="store_true", help="the manuals never trained on")
    parser.add_argument("--most", type=int, default=25, help="pages of each manual; 0 for all")
    options = parser.parse_args()
    with gzip.open(options.output, "wt", compresslevel=1) as file:
        for row in rows(HELD_OUT if options.held_out else TRAINING, options.root, options.most):
            print(json.dumps(row), file=file)


if __name__ == "__main__":
    main()
