"""Certificates, each of which may say where its issuer is to be had."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding


class Certificate:
    """That of an authority, or with `address` that of a server."""

    def __init__(self, name, issuer=None, at=(), *, address=None, days=2, extensions=(), key=None):
        self.key = key or ec.generate_private_key(ec.SECP256R1())
        self.name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        issuer, now = issuer or self, datetime.now(UTC)
        builder = x509.CertificateBuilder(
            issuer.name, self.name, self.key.public_key(), x509.random_serial_number(),
            now - timedelta(9), now + timedelta(days),
        ).add_extension(x509.BasicConstraints(not address, None), True)  # fmt: skip
        extensions = [
            x509.SubjectKeyIdentifier.from_public_key(self.key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer.key.public_key()),
            *extensions,
        ]
        if address:
            extensions.append(x509.SubjectAlternativeName([x509.IPAddress(ip_address(address))]))
        else:
            extensions.append(x509.KeyUsage(*[False] * 5, True, *[False] * 3))
        if at:
            kind = x509.AuthorityInformationAccessOID.CA_ISSUERS
            places = [x509.AccessDescription(kind, x509.UniformResourceIdentifier(u)) for u in at]
            extensions.append(x509.AuthorityInformationAccess(places))
        for extension in extensions:
            builder = builder.add_extension(extension, False)
        self.certificate = builder.sign(issuer.key, hashes.SHA256())
        self.der = self.certificate.public_bytes(Encoding.DER)
        self.pem = self.certificate.public_bytes(Encoding.PEM)
        self.key_pem = self.key.private_bytes(
            Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
