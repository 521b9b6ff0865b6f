"""A server's certificates and those fetched for it, none of which is trusted on its own word."""

import re
import warnings
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import Encoding, pkcs7
from cryptography.x509 import verification
from cryptography.x509.oid import AuthorityInformationAccessOID, ExtendedKeyUsageOID
from cryptography.x509.verification import Criticality, ExtensionPolicy

MAX_CERTIFICATES = 20
_PEM = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
_UNREADABLE = (
    ValueError,
    x509.InvalidVersion,
    x509.DuplicateExtension,
    x509.UnsupportedGeneralNameType,
)
_FOR_SERVERS = {
    ExtendedKeyUsageOID.SERVER_AUTH,
    ExtendedKeyUsageOID.ANY_EXTENDED_KEY_USAGE,
}


class Chain:
    def __init__(self, host: str, served: list[str], roots: bytes) -> None:
        self.addresses: list[str] = []  # Where the certificates say that their issuers are.
        self._host = host
        self._roots = roots
        self._certificates: list[x509.Certificate] = []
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
        subject: x509.IPAddress | x509.DNSName
        try:
            subject = x509.IPAddress(ip_address(self._host.strip("[]")))
        except ValueError:
            subject = x509.DNSName(self._host)
        try:
            leaf, *others = self._certificates
            verifier = (
                verification.PolicyBuilder()
                .store(_store(self._roots))
                .extension_policies(ca_policy=_AUTHORITY, ee_policy=_SERVER)
                .build_server_verifier(subject)
            )
            path = verifier.verify(leaf, others)
        except (verification.VerificationError, *_UNREADABLE):
            return b""
        return b"".join(certificate.public_bytes(Encoding.PEM) for certificate in path[1:-1])


def _is_authority(_policy: object, _certificate: object, limits: x509.BasicConstraints) -> None:
    if not limits.ca:
        raise ValueError("not a certificate authority")


def _may_sign(_policy: object, _certificate: object, usage: x509.KeyUsage | None) -> None:
    if usage is not None and not usage.key_cert_sign:
        raise ValueError("may not sign certificates")


def _is_for_servers(
    _policy: object, _certificate: object, usage: x509.ExtendedKeyUsage | None
) -> None:
    if usage is not None and _FOR_SERVERS.isdisjoint(usage):
        raise ValueError("not meant for servers")


# What OpenSSL asks. The library's own policy is that of public authorities, which a firm's fail.
_AUTHORITY = (
    ExtensionPolicy.permit_all()
    .require_present(x509.BasicConstraints, Criticality.AGNOSTIC, _is_authority)
    .may_be_present(x509.KeyUsage, Criticality.AGNOSTIC, _may_sign)
    .may_be_present(x509.ExtendedKeyUsage, Criticality.AGNOSTIC, _is_for_servers)
)
_SERVER = ExtensionPolicy.permit_all().require_present(
    x509.SubjectAlternativeName, Criticality.AGNOSTIC, None
)


@lru_cache(maxsize=2)
def _store(roots: bytes) -> verification.Store:
    return verification.Store(_certificates_in(roots))


def _certificates_in(content: bytes) -> list[x509.Certificate]:
    """Authorities publish DER, PEM and PKCS #7."""
    found = []
    with warnings.catch_warnings(action="ignore"):  # Of old certificates' flaws.
        for block in _PEM.findall(content):
            with suppress(*_UNREADABLE):
                found.append(x509.load_pem_x509_certificate(block))
        with suppress(*_UNREADABLE):
            found.append(x509.load_der_x509_certificate(content))
        for read in (pkcs7.load_der_pkcs7_certificates, pkcs7.load_pem_pkcs7_certificates):
            with suppress(UnsupportedAlgorithm, *_UNREADABLE):
                found += read(content)
    return found


def _issuer_addresses(certificate: x509.Certificate) -> list[str]:
    try:
        access = certificate.extensions.get_extension_for_class(x509.AuthorityInformationAccess)
    except (x509.ExtensionNotFound, *_UNREADABLE):
        return []
    return [
        entry.access_location.value
        for entry in access.value
        if entry.access_method == AuthorityInformationAccessOID.CA_ISSUERS
        and isinstance(entry.access_location, x509.UniformResourceIdentifier)
    ]
