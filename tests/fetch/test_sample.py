from pathlib import Path

import pytest
from support.crawling import fetchman2, read_jsonl


@pytest.mark.slow
def test_the_sample_logs_in_renders_and_keeps_a_picture(request, demo_url):
    sample = request.config.rootpath / "samples/members_only.py"
    done = fetchman2("run", sample, "-a", f"url={demo_url}", "-o", "out.jsonl")
    fields = {name: value for item in read_jsonl("out.jsonl") for name, value in item.items()}
    assert (fields["orders"], len(fields["titles"])) == ("3 orders", 10)
    assert Path("covers", fields["images"][0]["path"]).read_text().startswith("<svg")
    assert "Traceback" not in done.stderr
