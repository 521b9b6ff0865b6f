"""Seeded histories: the old site changes and fails, editors work, and runs are killed or retried.

After every run, finished or not, no editor's work and no page of the old site may be lost.
"""

import os
import random
import re
import subprocess
import sys
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import pytest
from support.crawling import fetchman2
from support.migrating import RULES, migrate, page
from support.plone import forwarding, html_of, rewrite
from support.site import Reply, links, redirect

SEEDS = int(os.environ.get("MIGRATION_SEEDS", "1"))
NAMES = ["a", "A", "b", "c", "index"]  # Two of them clash once they are tidied.
OUTAGES = [Reply(status=500), Reply(status=403), "/sorry", "http://elsewhere.invalid/sorry"]
OUTAGES += [Reply(page("Not found")), Reply(page("Members", '<input type="password">'))]
# The command, which kills itself just before it changes the folder for the Nth time.
DYING = """
import os, sys
from fetchman2.cli.main import main
left = int(sys.argv[1])
def watch(event, arguments):
    global left
    changes = event in ("os.rename", "os.remove") or event == "open" and arguments[1] in ("w", "a")
    if changes and str(arguments[0]).startswith("out/") and (left := left - 1) == 0:
        os.kill(os.getpid(), 9)
sys.addaudithook(watch)
main(sys.argv[2:])
"""


@dataclass
class Page:
    title: str
    path: str
    revision: int = 0
    is_linked: bool = True
    outage: object = None
    migrated: int | None = None  # The revision that the outputs are known to have.
    uid: str = ""
    is_pinned: bool = False
    old_paths: list = field(default_factory=list)


@dataclass
class Shown:
    """A page in an output, outside its trash."""

    place: str
    text: str
    uid: str = ""


class Folder:
    arguments = ("--markdown:output=out",)

    def pages(self):
        texts = {file: file.read_text() for file in Path("out").rglob("*.md*")}
        titles = ((re.search(r'title: "(Page \d+)"', text), file) for file, text in texts.items())
        return [(title[1], Shown(str(file), texts[file])) for title, file in titles if title]

    def all_text(self):
        files = [*Path("out").rglob("*"), *Path(".fetchman2/trash").rglob("*")]
        return "".join(file.read_text() for file in files if file.is_file())

    def edit(self, shown, words):
        Path(shown.place).write_text(f"{shown.text}\n{words}\n")

    def add_beside(self, shown, words):
        Path(shown.place).with_name(f"{words}.md").write_text(words)


class PloneFolder:
    def __init__(self, plone, folder, proxy, trash):
        self.plone, self.folder = plone, folder
        target = plone.target(folder).replace(str(plone.port), str(proxy.port))
        self.arguments = f"--ploneupload={target}", f"--ploneprune:trash={trash}"
        self._read_at = None

    def _objects(self):
        if self._read_at == (stored := self.plone.bytes_stored()):  # Nothing has been written.
            return self.seen
        self._read_at = stored
        found = self.plone.get(f"{self.folder}/@search?fullobjects=1&b_size=999")["items"]
        return {it["@id"].removeprefix(self.plone.origin): it for it in found}

    def pages(self):
        self.seen = self._objects()
        return [
            (it["title"], Shown(path, html_of(it), it["UID"]))
            for path, it in self.seen.items()
            if it["title"].startswith("Page")
            and it["@type"] == "Document"
            and "/trash/" not in path
        ]

    def all_text(self):
        return str(self.seen)

    def edit(self, shown, words):
        rewrite(self.plone, shown.place, f"{shown.text}<p>{words}</p>")

    def add_beside(self, shown, words):
        body = {"@type": "Document", "id": words, "title": words}
        assert self.plone.ask("POST", shown.place.rpartition("/")[0], body)[0] == 201


class History:
    def __init__(self, seed, site, outputs, proxy=None):
        self.chance, self.site, self.outputs = random.Random(seed), site, outputs
        self.numbers = count(1)
        self.pages, self.redirects, self.gone = {}, {}, {}
        self.busy = set()  # Paths that the outputs may still know as another page's.
        self.work = []  # Each edit: its output, its words, and its page and revision.
        self.fuse, self.process, self.is_interrupted = None, None, False
        site.default = self.answer
        if proxy:
            proxy.default = forwarding(outputs[-1].plone, self.burn)
        self.arguments = [f"--crawler:url={site.url}", "--crawler:cache=", *RULES]
        self.arguments += [argument for output in outputs for argument in output.arguments]
        for change in (self.add, self.add, self.add, self.add_child, self.add_child):
            change()

    def answer(self, hit):
        self.burn()
        path = hit.path[1:]
        if path in self.redirects:
            return redirect(f"/{self.redirects[path]}", 301)
        if path in ("", "sorry"):
            return page(path or "Home", "" if path else self.links_below(None))
        if (found := self.pages.get(path)) is None:
            return Reply(status=410 if len(path) % 2 else 404)
        if found.outage:
            return redirect(found.outage) if isinstance(found.outage, str) else found.outage
        text = f"Revision {found.revision}. " + links("/")
        return page(found.title, text, nav=self.links_below(path))

    def parent_of(self, path):
        parent = path.rpartition("/")[0] + ".html"
        return parent if parent in self.pages else None

    def links_below(self, parent):
        linked = (path for path, it in self.pages.items() if it.is_linked)
        return links(*(f"/{path}" for path in linked if self.parent_of(path) == parent))

    def burn(self, *_):
        """Counts the requests to the old site and the writes to Plone, and kills at the last."""
        if self.fuse is not None:
            self.fuse -= 1
            if self.fuse <= 0:
                self.process.kill()

    def any_page(self):
        return self.chance.choice(list(self.pages.values()))

    def free_path(self, folder):
        names = [*self.chance.sample(NAMES[: 5 if folder else 4], 2), f"n{next(self.numbers)}"]
        paths = (f"{folder}{name}.html" for name in names)
        path = next(it for it in paths if it not in self.pages and it not in self.busy)
        self.redirects = {old: new for old, new in self.redirects.items() if path not in (old, new)}
        for other in self.pages.values():
            other.old_paths = [it for it in other.old_paths if it in self.redirects]
        return path

    def add(self, folder=""):
        path = self.free_path(folder)
        self.pages[path] = Page(f"Page {next(self.numbers)}", path)

    def add_child(self):
        self.add(self.any_page().path.replace(".html", "/"))

    def remove(self, chosen=None):
        chosen = chosen or self.any_page()
        if len(self.pages) > 2:
            self.busy.update([chosen.path, *chosen.old_paths])
            self.gone[chosen.title] = self.pages.pop(chosen.path)
            return chosen

    def lose_children(self):
        prefix = self.any_page().path.rpartition("/")[0] + "/"
        for child in [it for path, it in self.pages.items() if path.startswith(prefix)]:
            self.remove(child)

    def rename(self):
        chosen, folder = self.any_page(), self.any_page().path.replace(".html", "/")
        new = self.free_path(self.chance.choice(["", folder]))
        self.busy.update([chosen.path, new])
        self.redirects[chosen.path] = new
        self.pages[new] = self.pages.pop(chosen.path)
        chosen.old_paths.append(chosen.path)
        chosen.path = new

    def revise(self):
        self.any_page().revision += 1

    def unlink(self):
        self.any_page().is_linked = False

    def fail(self):
        outage = self.chance.choice(OUTAGES)
        for chosen in self.chance.choice([[self.any_page()]] * 3 + [self.pages.values()]):
            # To a first visitor, a redirect is all that the page is.
            is_known = chosen.migrated is not None and not self.busy & {*chosen.old_paths}
            chosen.outage = outage if is_known else OUTAGES[0]

    def recover(self):
        for each in self.pages.values():
            each.outage = None

    def edit(self):
        for output in self.outputs:
            if shown := [it for it in output.pages() if it[0] in self.by_title()]:
                title, place = self.chance.choice(shown)
                words, source = f"edit{next(self.numbers)}x", self.by_title()[title]
                if self.chance.random() < 0.3:
                    output.add_beside(place, words)
                    self.work.append((output, words, None, None))
                else:
                    output.edit(place, words)
                    is_settled = not self.is_interrupted
                    self.work.append(
                        (output, words, source, source.migrated if is_settled else None)
                    )

    def move_in_plone(self):
        output = self.outputs[-1]
        if isinstance(output, PloneFolder) and not self.is_interrupted:
            title, shown = self.chance.choice(output.pages())
            (self.by_title() | self.gone)[title].is_pinned = True
            assert (
                output.plone.ask("PATCH", shown.place, {"id": f"m{next(self.numbers)}"})[0] == 204
            )

    def by_title(self):
        return {it.title: it for it in self.pages.values()}

    def run(self):
        is_clean = not self.is_interrupted and not any(it.outage for it in self.pages.values())
        done = migrate(*self.arguments, settings={"retries": 0})
        self.is_interrupted, self.spider_id = False, done.steps["crawler"].site.spider_id
        self.check()
        if is_clean:
            assert not done.problems
            self.check_complete()
            self.busy.clear()

    def kill(self):
        in_folder = self.chance.random() < 1 / (1 + len(self.outputs))
        self.fuse = (
            None if in_folder else self.chance.randint(1, len(self.pages) + 6 * len(self.outputs))
        )
        command = [sys.executable, "-c", DYING, str(self.chance.randint(1, 8) * in_folder)]
        command += ["migrate", *self.arguments, "-s", "retries=0", "-s", "lease=1"]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        errors = self.process.communicate()[1]
        assert "Traceback" not in errors, errors
        self.fuse, self.is_interrupted = None, True
        self.check()

    def retry(self):
        fetchman2("retry", self.spider_id)
        self.run()

    def check(self):
        for output in self.outputs:
            shown, everything = dict(output.pages()), output.all_text()
            for source in self.pages.values():
                if source.migrated is not None:
                    assert source.title in shown, f"{source} is lost"
                    assert shown[source.title].uid in ("", source.uid), f"{source} was made anew"
            for edited, words, source, revision in self.work:
                if edited is output:
                    assert words in everything, f"{words} is lost"
                    if source and source.title not in self.gone and source.revision == revision:
                        assert words in shown[source.title].text, f"{words} has left {source}"

    def is_reachable(self, source):
        parent = self.parent_of(source.path)
        is_found = source.is_linked and (parent is None or self.is_reachable(self.pages[parent]))
        return is_found or source.migrated is not None

    def check_complete(self):
        for output in self.outputs:
            found = output.pages()
            shown = dict(found)
            assert len(found) == len(shown), f"A page is there twice: {found}"
            for source in filter(self.is_reachable, self.pages.values()):
                there = shown[source.title]
                assert f"Revision {source.revision}." in there.text, source
                source.migrated, source.uid = source.revision, there.uid
            for title in self.gone.keys() & shown.keys():
                assert shown[title].uid, f"{title} is gone, but still in the folder"
                holds_more = any(it.startswith(f"{shown[title].place}/") for it in output.seen)
                assert self.gone[title].is_pinned or holds_more, f"{title} is still in Plone"

    def play(self, rounds):
        changes = [self.add, self.add_child, self.remove, self.lose_children, self.rename]
        changes += [self.rename, self.revise, self.unlink, self.fail, self.recover, self.recover]
        changes += [self.edit, self.edit, self.edit, self.move_in_plone]
        self.run()
        for _ in range(rounds):
            for change in [*self.chance.choices(changes, k=4), self.chance.choice(
                [self.run, self.run, self.kill, self.retry]
            )]:  # fmt: skip
                print(change.__name__, {path: it.title for path, it in self.pages.items()})
                change()
        self.recover()
        self.run()
        self.run()


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("seed", range(SEEDS))
def test_no_history_loses_anything_in_a_folder(site, seed):
    History(seed, site, [Folder()]).play(rounds=12)


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("kind", ["classic", "volto"])
def test_no_history_loses_anything_in_plone(plone, folder, kind, make_site, seed):
    proxy = make_site()
    outputs = [Folder(), PloneFolder(plone, folder, proxy, trash="" if seed % 2 else "trash")]
    History(f"{kind} {seed}", make_site(), outputs, proxy).play(rounds=6)
