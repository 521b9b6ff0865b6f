"""Our reader of header lines, on seeded noise."""

from random import Random

from fetchman2.web.headers import Headers

PARTS = [
    b"Name",
    b"name",
    b"Set-Cookie",
    b":",
    b": ",
    b" ",
    b"\t",
    b"\0",
    b"\r",
    b"\xff",
    b"\x85",
    b",",
    b"v",
]


def test_any_lines_are_read_and_the_good_ones_among_them_are_kept():
    random = Random(1)
    for _ in range(1000):
        noise = [b"".join(random.choices(PARTS, k=random.randrange(7))) for _ in range(6)]
        lines = [line + random.choice([b"", b"\n", b"\r\n"]) for line in noise]
        headers = Headers.from_lines([b"Good: 1\r\n", b"Guard: x", *lines, b"good:2"])
        assert headers.getall("GOOD") == ["1", "2"]
        assert len(dict(headers)) == len(headers), lines
        assert sum(len(name + value) for name, value in headers.pairs()) <= 9 * 70
        assert Headers(("Echo", value) for _, value in headers.pairs()), lines


def test_very_many_repeated_or_folded_lines_are_read():
    headers = Headers.from_lines([b"A: 1"] * 200_000 + [b"B: 1"] + [b" 1"] * 200_000)
    assert len(headers.getall("a")) == len(headers["b"].split()) - 1 == 200_000
