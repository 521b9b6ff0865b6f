"""Generated bodies in generated codings, read by Chromium and by fetchman2."""

from base64 import b64decode
from random import Random

from support.codings import PACKERS, gzip_with_every_field, never_closed, raw_deflate
from support.odd import outcomes
from support.site import Reply

READ = """async url => {
    try { return (await (await fetch(url)).bytes()).toBase64() } catch { return null }
}"""
WAYS = {
    "gzip": [
        PACKERS["gzip"],
        gzip_with_every_field,
        lambda content: PACKERS["gzip"](content)[:-8],
        lambda content: PACKERS["gzip"](content)[:-8] + b"mistaken",
        lambda content: PACKERS["gzip"](content) + PACKERS["gzip"](b""),
    ],
    "deflate": [PACKERS["deflate"], raw_deflate, lambda content: PACKERS["deflate"](content)[:-4]],
    "br": [PACKERS["br"]],
    "zstd": [PACKERS["zstd"], lambda content: b"".join(map(PACKERS["zstd"], halves(content)))],
}


def halves(content):
    return content[: len(content) // 2], content[len(content) // 2 :]


def generated(random):
    """The content, the headers' values, and the body."""
    size = random.choice([0, 1, 40, 3000, 70_000, 300_000])
    body = content = random.choice([random.randbytes(size), (b"<p>text</p>" * size)[:size]])
    codings = random.choices(list(WAYS), k=random.choice([1, 1, 1, 2, 3]))
    for coding in codings:
        if coding == "gzip" and random.random() < 0.1:
            body = never_closed(body)
        else:
            body = random.choice(WAYS[coding])(body)
            body += random.choice([b"", b"", b"\r\n", bytes(20), b"<!-- served in 3 ms -->"])
    names = [
        random.choice([name, name.upper(), name.replace("gzip", "x-gzip")]) for name in codings
    ]
    return content, random.choice([names, [", ".join(names)], [",".join(names)]]), body


def test_whatever_chromium_decodes_we_decode_alike(site, tab):
    random = Random(1)
    cases = [generated(random) for _ in range(200)]
    for number, (_, values, body) in enumerate(cases):
        headers = [("Content-Encoding", value) for value in values]
        site.pages[f"/{number}"] = Reply(body, headers=headers)
    wanted = [site.origin + path for path in site.pages]
    site.pages["/"] = "<title>Start</title>"
    tab.goto(site.url)
    theirs = [tab.evaluate(READ, url) for url in wanted]
    compared = 0
    for (content, values, _), their, our in zip(
        cases, theirs, outcomes(wanted, retries=0), strict=True
    ):
        assert getattr(our, "content", our) == content, (values, our)
        if their is not None:
            assert b64decode(their) == our.content, (values, our)
            compared += 1
    assert compared > 140
