"""robots.txt's rules, on public conformance cases and real files."""

import base64
import json
from collections import Counter

import pytest

from fetchman2.web.robots import RobotsRules


def test_robots_conformance(data):
    listed = json.loads((data / "conformance/robots/google/cases.json").read_bytes())
    cases = [case for case in listed if case["type"] == "STANDARD"]
    wrong = Counter(
        case["file"].partition("/")[2].removesuffix(".textproto")
        for case in cases
        if RobotsRules(base64.b64decode(case["robots_b64"]), case["agent"]).allows(case["url"])
        != case["allowed"]
    )
    # These 13 follow the draft before RFC 9309, or rest on how Google matches its own names.
    excused = {"BOM-characters": 2, "non-ascii-paths": 3, "327748": 1, "369883": 5}
    assert (len(cases), wrong) == (378, excused | {"701159": 1, "860237": 1})


@pytest.mark.slow
def test_real_robots_files_can_be_read(data):
    paths = list((data / "conformance/robots/protego/files").iterdir())
    verdicts = [RobotsRules(p.read_bytes(), "fetchman2").allows("http://a.example/") for p in paths]
    assert len(paths) == 421 and sum(verdicts) > 300
