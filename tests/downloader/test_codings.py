"""The decoder alone, on seeded bodies in pieces of any size."""

import gzip
from random import Random

import pytest
from support.codings import PACKERS, odd_bodies

from fetchman2 import Refused
from fetchman2.downloader.codings import BadCoding, Decoder, codings_of


def decoded(coding, body, limit=10**7, step=10**9):
    pieces = []
    decoder = Decoder(codings_of(coding), pieces.append, limit)
    for at in range(0, len(body), step):
        decoder.write(body[at : at + step])
    decoder.finish()
    return b"".join(pieces)


@pytest.mark.parametrize("size", [2, 300, 65_530, 300_000])
def test_a_body_is_the_same_however_it_arrives(size):
    random = Random(size)
    content = b"<p>" + random.randbytes(size).hex().encode()
    for name, (coding, body) in odd_bodies(content).items():
        if codings_of(coding):
            step = random.choice([1, 7] if size < 1000 else [1000, 65_536, 10**9])
            assert decoded(coding, body, step=step) == content, name


@pytest.mark.parametrize("coding", ["gzip", "zstd"])
def test_a_frame_may_end_anywhere_near_the_edge_of_a_block(coding):
    noise = Random(1).randbytes(65_536)
    for size in range(65_490, 65_536):
        body = PACKERS[coding](noise[:size]) + PACKERS[coding](b"end")
        assert decoded(coding, body) == noise[:size] + b"end"


@pytest.mark.parametrize("coding", PACKERS)
def test_the_limit_is_exact_and_little_is_made_beyond_it(coding):
    body = PACKERS[coding](bytes(5_000_000))
    assert decoded(coding, body, 5_000_000) == bytes(5_000_000)
    with pytest.raises(Refused):
        decoded(coding, body, 4_999_999)
    pieces = []
    decoder = Decoder((coding,), pieces.append, 10**7)
    decoder.write(body)
    decoder.finish()
    assert max(map(len, pieces)) < 1_500_000


def test_the_limit_holds_between_two_codings_and_there_are_few_of_them():
    hollow = gzip.compress(gzip.compress(b"") * 1000)
    assert decoded("gzip, gzip", hollow) == b""
    with pytest.raises(Refused):
        decoded("gzip, gzip", hollow, limit=10_000)
    with pytest.raises(BadCoding, match="more than 5"):
        decoded("gzip," * 6, hollow)


@pytest.mark.parametrize("coding", ["gzip", "zstd"])
def test_many_frames_are_read_unless_they_are_nearly_empty(coding):
    assert decoded(coding, PACKERS[coding](bytes(300)) * 12_000) == bytes(3_600_000)
    with pytest.raises(BadCoding, match="too many tiny parts"):
        decoded(coding, PACKERS[coding](b"a") * 12_000)


@pytest.mark.parametrize("coding", PACKERS)
def test_a_body_that_is_cut_short_never_passes_for_whole(coding):
    body = PACKERS[coding](Random(2).randbytes(200).hex().encode())
    for end in range(12, len(body) - 8):
        with pytest.raises(BadCoding):
            decoded(coding, body[:end])


@pytest.mark.parametrize("coding", PACKERS)
def test_a_damaged_body_gives_bytes_within_the_limit_or_a_named_error(coding):
    random, errors = Random(3), 0
    for _ in range(300):
        body = bytearray(PACKERS[coding](b"<p>some text</p>" * random.randrange(1, 300)))
        for _ in range(random.randint(1, 3)):
            at = random.randrange(len(body))
            body[at : at + random.randrange(3)] = random.randbytes(random.randrange(3))
        try:
            assert len(decoded(coding, bytes(body), limit=4000)) <= 4000
        except (BadCoding, Refused):
            errors += 1
    assert 0 < errors < 300
