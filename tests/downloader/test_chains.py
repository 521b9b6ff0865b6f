"""Which of the certificates on offer come to be trusted."""

import random

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, pkcs7
from support.authorities import Certificate

from fetchman2.downloader.chains import Chain

ROOT = Certificate("root")
MIDDLE = Certificate("middle", ROOT)
LEAF = Certificate("leaf", MIDDLE, address="127.0.0.1")


def trusted(*offered, leaf=LEAF, roots=ROOT.pem, host="127.0.0.1"):
    chain = Chain(host, [leaf.pem.decode()], roots)
    for content in offered:
        chain.add(content)
    return chain.verified_intermediates()


@pytest.mark.parametrize(
    "make_key",
    [
        lambda: rsa.generate_private_key(65537, 2048),
        lambda: ec.generate_private_key(ec.SECP384R1()),
        ed25519.Ed25519PrivateKey.generate,
    ],
)
def test_a_server_may_have_any_kind_of_key(make_key):
    leaf = Certificate("leaf", MIDDLE, address="::1", key=make_key())
    assert trusted(MIDDLE.der, leaf=leaf, host="[::1]") == MIDDLE.pem
    assert trusted(MIDDLE.der, leaf=leaf, host="[::2]") == b""
    assert trusted(MIDDLE.der, leaf=leaf, host="[::1]", roots=Certificate("root").pem) == b""


def test_only_those_on_the_path_are_trusted():
    stray = Certificate("stray")
    crossed = Certificate("middle", stray, key=MIDDLE.key)
    beside = [stray, crossed, Certificate("middle"), Certificate("sibling", ROOT), ROOT]
    assert trusted(*(one.der for one in beside)) == b""
    for seed in range(10):
        offered = random.Random(seed).sample([*beside, MIDDLE], 6)
        assert trusted(*(one.der for one in offered)) == MIDDLE.pem


def test_a_bundle_may_be_pem_and_longer_than_a_tls_record():
    large = [Certificate(f"large {n}", ROOT, ["http://a.test/" + "x" * 9000]) for n in range(2)]
    bundle = pkcs7.serialize_certificates([c.certificate for c in (*large, MIDDLE)], Encoding.PEM)
    assert trusted(bundle.replace(b"\n", b"\r\n"), roots="# Fő\n".encode() + ROOT.pem) == MIDDLE.pem


def test_the_users_own_anchor_need_not_be_a_root():
    lower = Certificate("lower", MIDDLE)
    leaf = Certificate("leaf", lower, address="127.0.0.1")
    assert trusted(lower.der, leaf=leaf, roots=MIDDLE.pem) == lower.pem


def test_addresses_of_any_length_are_read():
    addresses = ["http://a.test/" + "x" * length for length in (1, 150, 300)]
    leaf = Certificate("leaf", MIDDLE, addresses, address="127.0.0.1")
    assert Chain("127.0.0.1", [leaf.pem.decode()], ROOT.pem).addresses == addresses


def test_a_damaged_certificate_is_never_trusted():
    chance = random.Random(1)
    for _ in range(300):
        damaged = bytearray(MIDDLE.der)
        # Past the outer headers, and short of the signature's own, which allow other spellings.
        damaged[chance.randrange(8, len(damaged) - 100)] ^= chance.randrange(1, 256)
        assert trusted(bytes(damaged), MIDDLE.der[: chance.randrange(len(damaged))]) == b""
