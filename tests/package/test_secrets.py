"""One idea of what is secret holds in logs, failures, recordings and jobs."""

import gzip
from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.crawling import fetchman2, write_spider
from support.site import Reply

from fetchman2 import UsageError
from fetchman2.fleet.jobs import Submission
from fetchman2.secrets import redact

NAMES = ["key", "pwd", "sig", "jwt", "api_key", "access_token", "X-Amz-Signature", "PHPSESSION"]
NAMES += ["user%5Bpassword%5D", "auth", "otp"]


def test_a_failed_request_shows_no_secret_anywhere(site):
    site.default = Reply("", 500)
    site.pages["/robots.txt"] = ""
    url = site.url + "?page=7&" + "&".join(f"{name}=hunter2" for name in NAMES)
    command = "run", write_spider(), "-a", f"url={url}", "-s", "retries=0", "--record", "warc"
    log = fetchman2(*command, expect=1).stderr
    recorded = b"".join(gzip.decompress(f.read_bytes()) for f in Path("warc").glob("*.gz"))
    for shown in (log, fetchman2("failed", "tree").stdout, recorded.decode()):
        assert "page=7" in shown
        assert "hunter2" not in shown


@given(st.sampled_from(NAMES), st.sampled_from("?&;#"), st.integers(0, 2))
def test_a_secret_is_hidden_wherever_a_url_holds_it(name, mark, escapes):
    inner = f"/cart?a=1{mark}{name}=hunter2"
    for _ in range(escapes):
        inner = quote(inner, safe="")
    shown = redact(f"<GET http://a.example/login?q=books&next={inner}&page=2> failed")
    assert "hunter2" not in shown
    assert "q=books" in shown and shown.endswith("&page=2> failed")
    assert redact(shown) == shown


def test_other_parameters_stay_readable():
    url = "http://a.example/?author=ann&keyword=a%20b&design=x&shipping=1&next=%2Fa%3Fb%3D1&key="
    assert redact(url) == url


@pytest.mark.parametrize("name", NAMES)
def test_a_job_refuses_what_a_log_would_hide(name):
    with pytest.raises(UsageError, match="holds a secret") as error:
        Submission(["run", "s.py", "-a", f"url=http://a.example/?{name}=hunter2"], ".", 1).check()
    assert "hunter2" not in str(error.value)


def test_a_job_tells_a_database_s_options_from_its_password():
    def check(output):
        return Submission(["run", "s.py", "-o", output], ".", 1).check()

    assert check("mongodb://db/shop?key=url&authSource=admin") is None
    with pytest.raises(UsageError, match="holds a secret"):
        check("postgresql://db/shop?key=url&password=hunter2")
