"""The crawler's options, read and checked: where the old site is, and which URLs are part of it."""

import re
from pathlib import Path
from urllib.parse import quote, unquote

from fetchman2.errors import UsageError
from fetchman2.migrate.cache import Disk, cache_folder
from fetchman2.migrate.config import Options
from fetchman2.migrate.links import FOLDER
from fetchman2.secrets import redact
from fetchman2.web import urls


class Scope:
    def __init__(self, options: Options, *, logged_in: bool) -> None:
        self.options, self.logged_in = options, logged_in
        self.ignored = options.patterns("ignore")
        self.substitutions = self._substitutions()
        self.folder: Path | None = None
        self.auth: tuple[str, str] | None = None
        if len(options.lines("url")) > 1:
            raise options.error("url", "give one URL, and any others under it as start-urls.")
        if options["url"].startswith("file:"):
            start = self._open_folder(options["url"])
        elif options["url"]:
            start = self._read_url("url")
            self.site_url = self.root
            self.folder = cache_folder(options["cache"]) if options["cache"] else None
        else:
            raise UsageError("Nothing to crawl: give --crawler:url=URL, or --pipeline=FILE.")
        others = [urls.join(self.root, line) for line in options.lines("start-urls")]
        for url in others:
            if self.path_of(url) is None:
                raise options.error("start-urls", f"{redact(url)} is outside crawler:url.")
        self.starts = [start] * (not others or not self.ignores(self.path_of(start) or "")) + others
        self.render = options.flag("render")
        self.ignored += [urls.LOGOUT] * logged_in

    def disk(self, folder: Path) -> Disk:
        return Disk(folder, self.root, logged_in=self.logged_in)

    def login_fields(self) -> dict[str, str]:
        pairs = [line.partition("=") for line in self.options.lines("login_fields")]
        if not pairs or not all(equals for _, equals, _ in pairs):
            raise self.options.error("login_fields", "expected name=value on each line.")
        return {name.strip(): value.strip() for name, _, value in pairs}

    def _substitutions(self) -> list[tuple[re.Pattern[str], str]]:
        patterns = self.options.patterns("patterns")
        subs = [line.replace("<EMPTYSTRING>", "") for line in self.options.lines("subs")]
        if len(subs) != len(patterns):
            raise self.options.error("subs", f"{len(patterns)} patterns need as many lines here.")
        for pattern, sub in zip(patterns, subs, strict=True):
            try:
                pattern.sub(sub, "")
            except (re.error, IndexError) as error:
                raise self.options.error("subs", f"{sub!r}: {error}.") from None
        return list(zip(patterns, subs, strict=True))

    def _read_url(self, option: str) -> str:
        """Sets the prefix. A last segment with a dot in it is a page, and any other a folder."""
        try:
            url, self.auth = urls.split_credentials(urls.parse(self.options[option]))
        except UsageError:
            raise self.options.error(option, "expected an http(s) URL, or file:PATH.") from None
        folder, _, name = re.split("[?#]", url)[0].rpartition("/")
        self.root = urls.canonical(f"{folder}/" if "." in name or not name else f"{folder}/{name}/")
        return url

    def _open_folder(self, url: str) -> str:
        written = re.sub(r"^file:(//localhost(?=/)|//)?", "", url)
        path = Path(written if Path(written).exists() else unquote(written)).expanduser()
        if not path.exists():
            raise self.options.error("url", f"there is no file or folder {str(path)!r}.")
        self.folder = (path if path.is_dir() else path.parent).resolve()
        self.root, self.site_url = FOLDER, self.folder.as_uri() + "/"
        if self.options["public_url"]:
            self._read_url("public_url")
            self.site_url = self.root
        return self.root + ("" if path.is_dir() else quote(path.name))

    @property
    def is_offline(self) -> bool:
        return self.options["url"].startswith("file:")

    def path_of(self, url: str) -> str | None:
        """None if the URL is outside the site."""
        if type(url) is urls.DeadLink:
            return None
        url = urls.canonical(url.partition("#")[0])
        if url.startswith(self.root) or url.partition("?")[0] == self.root[:-1]:
            return url[len(self.root) - 1 :].removeprefix("/")
        return None

    def ignores(self, path: str) -> bool:
        # The folders above a local site are no part of its URLs.
        url = ("/" if self.root == FOLDER else self.root) + path
        return any(pattern.search(url) for pattern in self.ignored)
