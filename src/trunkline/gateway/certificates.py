"""A namespace's own certificate authority.

Clients are asked to trust it, often for a whole program or machine. So it can vouch only for this
server's names, and only for TLS servers: whoever steals its key cannot pose as anybody else.
"""

import ipaddress
import secrets
import sys
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from trunkline.gateway.host_names import LOCAL_NAMES, certificate_name

_AUTHORITY_LIFE = timedelta(days=20 * 365)
_SERVER_LIFE = timedelta(days=90)
_CLOCK_SKEW = timedelta(days=2)


class CertificateAuthority:
    def __init__(self, key: ec.EllipticCurvePrivateKey, certificate: x509.Certificate) -> None:
        self._key = key
        self._certificate = certificate

    @classmethod
    def create(cls, names: Iterable[str] = ()) -> Self:
        """A new authority for the names of loopback and these."""
        key = ec.generate_private_key(ec.SECP256R1())
        # A name of its own lets one bundle hold the authorities of several namespaces.
        subject = _subject(f"Trunkline authority {secrets.token_hex(6)}")
        all_names = dict.fromkeys(map(certificate_name, [*LOCAL_NAMES, *names]))
        constraints = x509.NameConstraints([_subtree(name) for name in all_names], None)
        certificate = (
            _builder(subject, subject, key, _AUTHORITY_LIFE, is_authority=True)
            .add_extension(constraints, critical=True)
            .sign(key, hashes.SHA256())
        )
        return cls(key, certificate)

    @classmethod
    def load(cls, private_pem: bytes) -> Self:
        key = serialization.load_pem_private_key(private_pem, password=None)
        if not isinstance(key, ec.EllipticCurvePrivateKey):
            raise ValueError("The key is not one that Trunkline made.")
        return cls(key, x509.load_pem_x509_certificate(private_pem))

    @property
    def private_pem(self) -> bytes:
        """The key and the certificate: all that `load` needs."""
        return _key_pem(self._key) + self.public_pem

    @property
    def public_pem(self) -> bytes:
        return self._certificate.public_bytes(serialization.Encoding.PEM)

    @property
    def names(self) -> list[str]:
        constraints = self._certificate.extensions.get_extension_for_class(x509.NameConstraints)
        return [
            str(getattr(subtree.value, "network_address", subtree.value))
            for subtree in constraints.value.permitted_subtrees or ()
        ]

    def issue(self, names: Iterable[str] | None = None) -> bytes:
        """A new key and server certificate in PEM, by default for all the authority's names."""
        key = ec.generate_private_key(ec.SECP256R1())
        issuer = self._certificate.subject
        signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        alternatives = x509.SubjectAlternativeName(map(_general_name, names or self.names))
        certificate = (
            _builder(_subject("Trunkline server"), issuer, key, _SERVER_LIFE, is_authority=False)
            .add_extension(signer, critical=False)
            .add_extension(alternatives, critical=False)
            .sign(self._key, hashes.SHA256())
        )
        return _key_pem(key) + certificate.public_bytes(serialization.Encoding.PEM)


def names_in(certificate_pem: bytes) -> list[str]:
    """The host names that a server certificate is for."""
    extensions = x509.load_pem_x509_certificate(certificate_pem).extensions
    return [
        name
        for extension in extensions
        if isinstance(extension.value, x509.SubjectAlternativeName)
        for name in extension.value.get_values_for_type(x509.DNSName)
    ]


def _builder(
    subject: x509.Name,
    issuer: x509.Name,
    key: ec.EllipticCurvePrivateKey,
    life: timedelta,
    is_authority: bool,
) -> x509.CertificateBuilder:
    """With the extensions that Python's strict mode, the default since 3.13, insists on."""
    now = datetime.now(UTC)  # clients judge by the real time, whatever the broker's clock says
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=is_authority,
        crl_sign=is_authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + life)
        .add_extension(x509.BasicConstraints(is_authority, 0 if is_authority else None), True)
        .add_extension(usage, critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _subject(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _general_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)


def _subtree(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_network(name))
    except ValueError:
        return x509.DNSName(name)


def _key_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.NoEncryption(),
    )


if __name__ == "__main__":  # see `server.certificates`
    made = CertificateAuthority.create(sys.stdin.readline().split())
    sys.stdout.buffer.write(" ".join(made.names).encode() + b"\n" + made.private_pem)
