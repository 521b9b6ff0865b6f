"""A server's certificates and those fetched for it, none of which is trusted on its own word.

OpenSSL does all the judging. The patterns here only find what to show it, and where to look next.
"""

import base64
import re
import ssl
from contextlib import suppress
from functools import lru_cache
from itertools import islice

MAX_CERTIFICATES = 20
_PEM = re.compile(rb"-----BEGIN [A-Z0-9 ]+-----([^-]+)-----END")
# In DER: a sequence with its length, and inside it another that begins with "version 3".
_CERTIFICATE = re.compile(
    rb"\x30(\x81.|\x82..)\x30(?:[\0-\x7f]|\x81.|\x82..)\xa0\x03\x02\x01\x02", re.S
)
# The identifier of caIssuers (1.3.6.1.5.5.7.48.2), the tag of a URI, and its length.
_ISSUER_AT = re.compile(
    rb"\x06\x08\x2b\x06\x01\x05\x05\x07\x30\x02\x86([\0-\x7f]|\x81.|\x82..)", re.S
)
_TLS_1_2 = b"\x03\x03"
_SUITES = (b"\xc0\x2f", b"\xc0\x2b")  # ECDHE with AES-GCM, for an RSA key and for an elliptic one.
_EXTENSIONS = b"\xff\x01\0\x01\0" + b"\0\x17\0\0"  # Safe renegotiation; extended master secret.
_LONGEST_RECORD = 16_384


class Chain:
    def __init__(self, host: str, served: list[str], roots: bytes) -> None:
        self.addresses: list[str] = []  # Where the certificates say that their issuers are.
        self._host = host.strip("[]")
        self._roots = roots
        self._certificates: list[bytes] = []  # As DER, with the server's own first.
        self.add("\n".join(served).encode())

    def add(self, content: bytes) -> bool:
        """False if it holds no certificate."""
        found = _certificates_in(content)
        for certificate in found:
            if certificate not in self._certificates and len(self._certificates) < MAX_CERTIFICATES:
                self._certificates.append(certificate)
                # The gap is most likely above the certificate that came last.
                self.addresses[:0] = _issuer_addresses(certificate)
        return bool(found)

    def verified_intermediates(self) -> bytes:
        """As PEM, those on a valid path from the server to a trusted root; or else nothing."""
        others = self._certificates[1:]
        # Of two that could be an issuer, OpenSSL tries only the first. So each gets to be first.
        turns = (others[at:] + others[:at] for at in range(len(others)))
        path = next(filter(self._is_valid_with, turns), [])
        # What is returned will be trusted, so each must prove itself: without it, the path fails.
        for certificate in path.copy():
            if self._is_valid_with(fewer := [one for one in path if one != certificate]):
                path = fewer
        return "".join(map(ssl.DER_cert_to_PEM_cert, path)).encode()

    def _is_valid_with(self, intermediates: list[bytes]) -> bool:
        """`ssl` verifies only in a handshake. So one is begun in memory, as if a server had sent
        the whole chain. A client that has taken the certificates then waits for the next message.
        """
        for suite in _SUITES:
            incoming = ssl.MemoryBIO()
            incoming.write(_server_greeting(suite, [self._certificates[0], *intermediates]))
            try:
                context = _client(self._roots)
                context.wrap_bio(incoming, ssl.MemoryBIO(), False, self._host).do_handshake()
            except ssl.SSLWantReadError:
                return True
            except ValueError:  # Which includes a chain that does not verify.
                break
            except ssl.SSLError:  # Such as a key of the other kind.
                continue
        return False


@lru_cache(maxsize=2)
def _client(roots: bytes) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # From TLS 1.3 on, the certificates are sent encrypted.
    context.minimum_version = context.maximum_version = ssl.TLSVersion.TLSv1_2
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # `ca_file` may hold an intermediate.
    context.load_verify_locations(cadata=roots.decode("ascii", "ignore"))
    return context


def _server_greeting(suite: bytes, certificates: list[bytes]) -> bytes:
    """The messages ServerHello and Certificate of RFC 5246, in records."""

    def sized(width: int, data: bytes) -> bytes:
        return len(data).to_bytes(width) + data

    random, session, compression = bytes(32), b"\0", b"\0"
    hello = _TLS_1_2 + random + session + suite + compression + sized(2, _EXTENSIONS)
    listed = sized(3, b"".join(sized(3, one) for one in certificates))
    messages = b"\x02" + sized(3, hello) + b"\x0b" + sized(3, listed)
    return b"".join(
        b"\x16" + _TLS_1_2 + sized(2, messages[at : at + _LONGEST_RECORD])
        for at in range(0, len(messages), _LONGEST_RECORD)
    )


def _certificates_in(content: bytes) -> list[bytes]:
    """Authorities publish them alone or in PKCS #7, and either as DER or as PEM."""
    for block in _PEM.findall(content):
        with suppress(ValueError):
            content += base64.b64decode(block)
    starts = islice(_CERTIFICATE.finditer(content), MAX_CERTIFICATES)
    return [content[start.start() : _end_of(start)] for start in starts]


def _issuer_addresses(certificate: bytes) -> list[str]:
    return [
        certificate[start.end() : _end_of(start)].decode("ascii", "replace")
        for start in islice(_ISSUER_AT.finditer(certificate), MAX_CERTIFICATES)
    ]


def _end_of(start: re.Match[bytes]) -> int:
    """Where the DER value ends whose length is the first group. A long length has a prefix."""
    return start.end(1) + int.from_bytes(start[1][1:] or start[1])
