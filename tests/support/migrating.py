"""Running migrations in tests, and checking the links of what they write."""

import textwrap
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit

import lxml.html
import yaml

from fetchman2.migrate.migration import Migration

SAMPLES = Path(__file__).parents[2] / "samples" / "migrate"
PYTHON_DOCS = Path("/usr/share/doc/python3/html")
PNG = bytes.fromhex(
    "89504e470d0a1a0a0000000d4948445200000001000000010802000000907753de"
    "0000000c49444154789c63f8cfc0000003010100c9fe92ef0000000049454e44ae426082"
)
RULES = ["--template1:title=text //h1", "--template1:text=html //main"]
seen = []  # What the step `Collect` has seen in the latest run.


class Collect:
    def __init__(self, transmogrifier, name, options, previous):
        self.previous = previous

    def __iter__(self):
        seen.clear()
        for item in self.previous:
            seen.append(item)
            yield item


def page(title, main="", nav=""):
    return f"<html><title>{title} | Site</title><nav>{nav}</nav><h1>{title}</h1><main>{main}</main>"


def write_files(files, folder="site"):
    for name, content in files.items():
        file = Path(folder, name)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
    return f"--crawler:url=file:{folder}"


def write_pipeline(text, name="pipeline.cfg"):
    Path(name).write_text(textwrap.dedent(text))
    return name


def migrate(*arguments, pipeline=None, **options):
    """The finished migration, with its items by path as `.items`."""
    collect = ["--transmogrifier:pipeline+=seen", f"--seen:blueprint={__name__}:Collect"]
    options["settings"] = {"retry_delay": 0.01, **options.get("settings", {})}
    migration = Migration(pipeline, [*arguments, *collect], **options).run()
    migration.items = {item["_path"]: item for item in seen if "_path" in item}
    migration.bad_urls = [item for item in seen if "_path" not in item]
    migration.moves = {it["_orig_path"]: it["_path"] for it in seen if "_orig_path" in it}
    return migration


def hrefs(html):
    return lxml.html.fromstring(html).xpath("//a/@href | //img/@src")


def read_markdown(file):
    _, front, body = Path(file).read_text("utf-8").split("---\n", 2)
    return yaml.safe_load(front), body.strip()


def local_links(folder, inside="/html", but="false()"):
    """Every link between a folder's files, as (page, target, fragment, whether it works)."""
    folder, ids, found = Path(folder), {}, []
    for file in folder.rglob("*.html"):
        name = file.relative_to(folder).as_posix()
        root = lxml.html.parse(file, lxml.html.HTMLParser(encoding="utf-8", huge_tree=True))
        ids[name] = {"", *root.xpath("//@id | //a/@name", smart_strings=False)}
        links = root.xpath(
            f"({inside}//a/@href | {inside}//img/@src)[not({but})]", smart_strings=False
        )
        for href in set(links):
            url = urlsplit(urljoin(f"http://here/{name}", href))
            if url.netloc == "here":
                target = unquote(url.path) + "index.html" * url.path.endswith("/")
                found.append((name, target[1:], unquote(url.fragment)))
    return [
        (*link, link[2] in ids[link[1]] if link[1] in ids else (folder / link[1]).is_file())
        for link in found
    ]
