import gzip
import json
import zlib
from io import BytesIO
from itertools import accumulate
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.archives import arc_record, http_answer, warc_record
from support.codings import PACKERS

from fetchman2.archive.warc import BrokenRecord, read_record, scan, walk

URL = "http://example.org/"
PAGE = b"<h1>Hello</h1>" * 20


def pages(bodies, make=warc_record, **options):
    return [make(f"{URL}{n}", http_answer(body), **options) for n, body in enumerate(bodies)]


def response_of(body, headers, **options):
    return read_record(warc_record(URL, http_answer(body, headers=headers))).response(**options)


@given(st.lists(st.binary()), st.sampled_from([warc_record, arc_record]), st.booleans())
def test_every_record_is_found_and_can_be_read_again_at_its_offset(bodies, make, zipped):
    records = pages(bodies, make, zipped=zipped)
    file = BytesIO(b"".join(records))
    found = list(walk(file))
    assert [record.response().content for record in found] == bodies
    assert [record.offset for record in found] == [0, *accumulate(map(len, records))][:-1]
    assert [read_record(file, record.offset).block for record in found] == [r.block for r in found]


@pytest.mark.parametrize("zipped", [True, False])
def test_a_file_cut_anywhere_in_a_record_does_not_read_as_whole(zipped):
    first, second = pages([PAGE, PAGE], zipped=zipped)
    for kept in range(1, len(second) - (0 if zipped else 4)):
        whole, broken = scan(BytesIO(first + second[:kept]))
        assert whole.url == URL + "0"
        assert (broken.offset, broken.cut) == (len(first), True)
    with pytest.raises(BrokenRecord, match="cut short"):
        list(walk(BytesIO(first + second[:-20])))


def test_the_records_after_a_damaged_one_are_still_found():
    first, second, third = pages([PAGE] * 3)
    for position in range(10, len(second)):
        damaged = bytearray(second)
        damaged[position] ^= 0xFF
        _, broken, last = scan(BytesIO(first + damaged + third))
        assert (type(broken), broken.offset, last.url) == (BrokenRecord, len(first), URL + "2")


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("length", [30, 400, "many", -1])
def test_a_record_with_a_wrong_length_is_broken_and_the_next_is_not(zipped, length):
    bad = warc_record(URL, http_answer(PAGE), zipped=zipped, headers={"Content-Length": length})
    broken, last = scan(BytesIO(bad + pages([PAGE], zipped=zipped)[0]))
    assert isinstance(broken, BrokenRecord)
    assert last.response().content == PAGE


def test_a_gzipped_arc_record_is_read_despite_its_length_and_the_spaces_in_its_url():
    record = read_record(arc_record(URL + "a b", http_answer(PAGE), length=9))
    assert (record.url, record.response().content) == (URL + "a%20b", PAGE)
    assert record.headers["WARC-Date"] == "2012-02-04T10:11:12Z"


def test_a_file_gzipped_as_a_whole_is_refused_with_the_way_out():
    with pytest.raises(BrokenRecord, match="warcio recompress"):
        list(walk(BytesIO(gzip.compress(b"".join(pages([PAGE] * 2, zipped=False))))))


@pytest.mark.parametrize(
    ("stored", "headers"),
    [
        (gzip.compress(PAGE, mtime=0), {"Content-Encoding": "gzip"}),
        (zlib.compress(PAGE), {"content-encoding": "Deflate"}),
        (b"%x\r\n%s\r\n0\r\n\r\n" % (len(PAGE), PAGE), {"Transfer-Encoding": "chunked"}),
        (PAGE, {"Content-Encoding": "gzip", "Transfer-Encoding": "chunked", "Content-Length": 7}),
        (PAGE, {"Content-Encoding": "br"}),
        (PAGE, {"Content-Encoding": "deflate"}),
        (b"\r\n" + PAGE, {"Content-Length": len(PAGE)}),
    ],
)
def test_the_body_is_right_whether_or_not_its_headers_are(stored, headers):
    assert response_of(stored, headers).content == PAGE


@pytest.mark.parametrize("coding", PACKERS)
def test_every_coding_is_undone(coding):
    assert response_of(PACKERS[coding](PAGE), {"Content-Encoding": coding}).content == PAGE


@pytest.mark.parametrize("make", [warc_record, arc_record])
@pytest.mark.parametrize("zipping", ["none", "before", "after"])
def test_any_damage_gives_records_or_named_faults_within_the_limit(make, zipping):
    random, read, broken = Random(zipping), 0, 0
    noise = [b"", b"\n", b"\r\n\r\n", b"-", b" ", b":", b"\0", b"\xb2", b"9" * 30, b"\x1f\x8b\x08"]
    chunked = b"%x\r\n%s\r\n0\r\n\r\n" % (len(PAGE[:20]), PAGE[:20])
    answers = [http_answer(chunked, headers={"Transfer-Encoding": "chunked"})]
    answers += [http_answer(p(PAGE), headers={"Content-Encoding": c}) for c, p in PACKERS.items()]

    def damaged(data):
        for _ in range(random.randrange(4)):
            at = random.randrange(len(data))
            data = data[:at] + random.choice(noise) + data[at + random.randrange(3) :]
        return data

    for _ in range(150):
        records = [
            damaged(make(URL, damaged(answer), zipped=zipping == "before"))
            for answer in random.sample(answers, 3)
        ]
        data = b"".join(map(gzip.compress, records) if zipping == "after" else records)
        for found in scan(BytesIO(data), max_size=1000):
            assert 0 <= found.offset < len(data)
            try:
                if isinstance(found, BrokenRecord):
                    raise found
                assert len(found.answer(1000)[2]) <= 1000
                read += 1
            except BrokenRecord:
                broken += 1
    assert read > 50 and broken > 50


def test_truncation_is_exposed():
    record = warc_record(URL, http_answer(PAGE), headers={"WARC-Truncated": "length"})
    assert read_record(record).truncated == "length"
    assert read_record(warc_record(URL, http_answer(PAGE))).truncated is None


def test_sizes_are_bounded_after_decompression():
    with pytest.raises(BrokenRecord, match="max_size"):
        response_of(gzip.compress(bytes(10**6)), {"Content-Encoding": "gzip"}, max_size=10**5)
    broken, last = scan(BytesIO(b"".join(pages([bytes(10**6), PAGE]))), max_size=10**5)
    assert "max_size" in str(broken)
    assert last.response().content == PAGE


def test_real_archives_read_as_warcio_reads_them_unless_they_are_damaged(data):
    folder = data / "conformance" / "warc"
    damaged = set()
    for name, seen in json.loads((folder / "observed_with_warcio.json").read_text()).items():
        with (folder / name).open("rb") as file:
            found = list(scan(file))
        if any(isinstance(record, BrokenRecord) for record in found):
            damaged.add(name.removeprefix("warcio/"))
            continue
        assert [record.offset for record in found] == [r["offset"] for r in seen["records"]], name
        for record, expected in zip(found, seen["records"], strict=True):
            if record.type in ("response", "conversion"):
                assert len(record.response().content) == expected["payload_len"], name
    assert damaged == {
        "bad.arc",
        "example-bad-non-chunked.warc.gz",
        "example-bad.warc.gz.bad",
        "example-space-in-url.arc",  # It is shorter than it says.
        "example-trunc.warc",
        "example-wrong-chunks.warc.gz",
    }
