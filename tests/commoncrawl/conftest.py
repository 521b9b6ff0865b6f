import os

import pytest
from support.commoncrawl import Mirror, Page, Pywb
from support.databases import S3Server
from support.services import Nginx

NOWHERE = "http://127.0.0.1:9"


@pytest.fixture(autouse=True)
def never_the_real_services(own_folder, monkeypatch):
    for name in os.environ:
        if name.startswith("AWS_"):
            monkeypatch.delenv(name)
    variables = {
        "FETCHMAN2_CC_INDEX_URL": NOWHERE,
        "FETCHMAN2_CC_DATA_URL": NOWHERE,
        "FETCHMAN2_CC_INDEX_RATE": "10000",
        "FETCHMAN2_CC_DATA_RATE": "10000",
        "FETCHMAN2_RETRY_DELAY": "0.01",
        "AWS_ENDPOINT_URL": NOWHERE,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


def _pages(month):
    def page(url, day=1, **options):
        return Page(
            url,
            f"<title>{url}</title><h1>{month}\r\n<b>žluť</b> &amp;<br></h1>",
            f"2024{month}{day:02}120000",
            **options,
        )

    return [
        *(page(f"https://example.org/docs/{n:02}", 1 + n % 20) for n in range(45)),
        page("https://example.org/", charset="UTF-8"),
        page("http://www.example.org/", 2),
        page("https://example.org/docs-old"),
        page("https://example.org/o'brien?b=2&a=1"),
        page("https://example.org/moved", status=301, headers={"Location": "/"}),
        page("https://example.org/missing", status=404),
        page("https://example.org/robots.txt"),
        page("https://blog.example.org/post"),
        page("https://example-shop.org/"),
        page("https://examples.org/"),
        *(page(f"https://aaa.com/{n}") for n in range(9)),
        *(page(f"https://zzz.pl/{n}") for n in range(9)),
    ]


@pytest.fixture(scope="session")
def mirror(tmp_path_factory):
    """Two crawls of the same pages, in February and May 2024. `.records` has May's."""
    made = Mirror(tmp_path_factory.mktemp("mirror"))
    made.add_crawl("CC-MAIN-2024-10", _pages("02"))
    for crawl in ("CC-MAIN-2012", "CC-MAIN-2014-52"):  # Not in collinfo.json: ask for them by name.
        urls = [f"http://{host}/{n}" for host in ("example.org", "zzz.pl") for n in range(6)]
        pages = [Page(url, time=f"{crawl[8:12]}0601120000") for url in urls]
        made.add_crawl(crawl, pages, is_listed=False)
    made.records = made.add_crawl("CC-MAIN-2024-22", _pages("05"))
    return made


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Makes a mirror the data gateway, through nginx. `.requests()` gives the log's lines."""
    servers = []

    def start(served):
        folder = tmp_path / f"nginx-{len(servers)}"
        nginx = Nginx(folder, served.root, extra=f"access_log {folder}/access.log;").start()
        nginx.requests = lambda: (folder / "access.log").read_text().splitlines()
        servers.append(nginx)
        monkeypatch.setenv("FETCHMAN2_CC_DATA_URL", nginx.url)
        monkeypatch.setenv("FETCHMAN2_CC_INDEX_URL", nginx.url)  # For collinfo.json.
        return nginx

    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def gateway(serve, mirror):
    return serve(mirror)


@pytest.fixture
def publish(serve, tmp_path):
    """Serves one crawl of these pages, and returns their records."""

    def start(pages, **options):
        start.mirror = Mirror(tmp_path / "mirror")
        records = start.mirror.add_crawl("CC-MAIN-2024-22", pages, **options)
        start.nginx = serve(start.mirror)
        return records

    return start


@pytest.fixture(scope="session")
def pywb(tmp_path_factory, mirror):
    with Pywb(tmp_path_factory.mktemp("pywb"), mirror) as server:
        server.crawls = [f"{server.url}/CC-MAIN-2024-{week}-index" for week in (22, 10)]
        yield server


@pytest.fixture(scope="session")
def moto_server(tmp_path_factory, mirror):
    with S3Server(tmp_path_factory.mktemp("moto")) as server:
        s3 = server.client()
        s3.create_bucket(Bucket="commoncrawl")
        for path in filter(os.path.isfile, mirror.root.rglob("*")):
            s3.upload_file(str(path), "commoncrawl", str(path.relative_to(mirror.root)))
        yield server


@pytest.fixture
def moto(moto_server, never_the_real_services, monkeypatch):
    for name, value in moto_server.environment.items():
        monkeypatch.setenv(name, value)
    return moto_server
