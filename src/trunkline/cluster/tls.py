"""TLS between nodes. Both ends must prove that they hold the cluster's one key.

It has nothing to do with the clients' certificate authority. That can be replaced without
disturbing the nodes, and its certificates are not accepted here.

The workers of one server on SQLite give a password instead, since encrypting is half the cost of a
message that crosses. They talk on loopback, through ports that their parent never lets go of, so no
other user can listen or pose as one.
"""

import asyncio
import ssl
import tempfile
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from trunkline.cluster.timing import SILENCE_S


def new_peer_key() -> bytes:
    """A private key and its self-signed certificate, in PEM."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.x509.oid import NameOID

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Trunkline node")])
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(datetime(2000, 1, 1, tzinfo=UTC))
        .not_valid_after(datetime(9999, 12, 31, tzinfo=UTC))
        .add_extension(x509.BasicConstraints(False, None), critical=True)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return private + certificate.public_bytes(pem)


@dataclass(frozen=True)
class PeerTls:
    client: ssl.SSLContext | None
    server: ssl.SSLContext | None
    password: bytes = field(default=b"", repr=False)  # the first bytes of each connection

    @classmethod
    def load(cls, peer_key: bytes, private_folder: Path) -> Self:
        contexts = [
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
        ]
        with tempfile.TemporaryDirectory(dir=private_folder) as folder:  # ssl reads keys from files
            file = Path(folder, "peer.pem")
            file.write_bytes(peer_key)
            for context in contexts:
                context.minimum_version = ssl.TLSVersion.TLSv1_3
                context.check_hostname = False  # the one trusted certificate is every node's
                context.verify_mode = ssl.CERT_REQUIRED
                context.load_cert_chain(file)
                context.load_verify_locations(file)
        return cls(contexts[0], contexts[1])

    async def connect(self, address: str, protocol: asyncio.Protocol) -> asyncio.Transport:
        """Raises OSError if the node at HOST:PORT does not answer in time."""
        where = urlsplit(f"//{address}")
        async with asyncio.timeout(SILENCE_S):
            transport, _ = await asyncio.get_running_loop().create_connection(
                asyncio.Protocol if self.password else lambda: protocol,
                where.hostname or "",
                where.port or 0,
                ssl=self.client,
            )
        if self.password:
            transport.write(self.password)
            transport.set_protocol(protocol)
            protocol.connection_made(transport)
        return transport
