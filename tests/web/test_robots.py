"""robots.txt's rules, on public conformance cases and real files."""

import base64
import json
from collections import Counter

import pytest

from fetchman2.web.robots import RobotsRules

CHROME = (
    "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/120.0 Safari/537"
)
POLITE = "Mozilla/5.0 (compatible; mybot/1.0; +https://bot.example/about)"


@pytest.mark.parametrize(
    ("line", "user_agent", "is_ours"),
    [
        ("User-agent: Fetch", "fetchman2", False),
        ("User-agent: f", "fetchman2", False),
        ("User-agent: fetchman2-news", "fetchman2", False),
        ("User-agent: FETCHMAN2", "fetchman2/0.1 (+https://a.example)", True),
        ("user agent fetchman2/1.0 # us", "fetchman2", True),
        (" Useragent :\t*fetchman2*", "fetchman2", True),
        ("User-agent: other\r\nUser-agent: mybot\r\nUser-agent: third", "mybot", True),
        ("User-agent: Mozilla", POLITE, False),
        ("User-agent: Mozilla/5.0", POLITE, False),
        ("User-agent: compatible", POLITE, False),
        ("User-agent: bot", POLITE, False),
        ("User-agent: MyBot", POLITE, True),
        ("User-agent: Mozilla", CHROME, False),
        ("User-agent: Linux", CHROME, False),
        ("User-agent: mybot", f"{CHROME} mybot/2", True),
        ("User-agent: mybot", CHROME.replace("Gecko", "Gecko; compatible; mybot/2"), True),
        ("User-agent: python-requests", "mybot/1 python-requests/2", False),
        (
            "User-agent: archive.org_bot",
            "Mozilla/5.0 (compatible; archive.org_bot +http://a)",
            True,
        ),
        ("User-agent:", "", False),
    ],
)
def test_a_group_is_ours_only_by_our_whole_name(line, user_agent, is_ours):
    text = f"{line}\nDisallow: /named\nCrawl-delay: 2\n\nUser-agent: *\nDisallow: /all\n"
    rules = RobotsRules(text.encode(), user_agent)
    allowed = [path for path in ("named", "all") if rules.allows(f"http://a.example/{path}")]
    assert (allowed, rules.delay) == ((["all"], 2) if is_ours else (["named"], 0))


def test_all_groups_with_our_name_are_obeyed():
    text = b"User-agent: mybot\nDisallow: /a\n\nUser-agent: MyBot/2\nDisallow: /b"
    rules = RobotsRules(text, POLITE)
    assert [rules.allows(f"http://a.example/{path}") for path in "abc"] == [False, False, True]


def test_robots_conformance(data):
    listed = json.loads((data / "conformance/robots/google/cases.json").read_bytes())
    cases = [case for case in listed if case["type"] == "STANDARD"]
    wrong = Counter(
        case["file"].partition("/")[2].removesuffix(".textproto")
        for case in cases
        if RobotsRules(base64.b64decode(case["robots_b64"]), case["agent"]).allows(case["url"])
        != case["allowed"]
    )
    # These 12 follow the draft before RFC 9309, or cut a name at its first digit as Google does.
    excused = {"BOM-characters": 2, "non-ascii-paths": 3, "327748": 1, "369883": 5}
    assert (len(cases), wrong) == (378, excused | {"860237": 1})


@pytest.mark.slow
def test_real_robots_files_can_be_read(data):
    paths = list((data / "conformance/robots/protego/files").iterdir())
    verdicts = [RobotsRules(p.read_bytes(), "fetchman2").allows("http://a.example/") for p in paths]
    assert len(paths) == 421 and sum(verdicts) > 300
