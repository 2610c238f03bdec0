"""Which certificate the server shows, kept fresh without a restart."""

import logging
import ssl
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path

from trunkline.gateway.certificates import CertificateAuthority, names_in

_LOOK_EVERY_S = 1.0
_PATIENCE_S = 0.25  # after that the last good ones serve, until the disk has answered
_RENEW_EVERY_S = 30 * 24 * 3600

_log = logging.getLogger(__name__)


class TlsIdentity:
    """Issues from the namespace's authority, or shows the operator's own certificate.

    Files are looked at again when a client connects, at most once a second. A renewal is often
    two writes, so files that do not load, or do not match, leave the last good ones in use.
    Raises ValueError or OSError if they do not load at the start.
    """

    def __init__(
        self,
        authority_file: Path,
        own_files: tuple[Path, Path] | None = None,  # the certificate chain and its key
        now_s: Callable[[], float] = time.time,
    ) -> None:
        self._authority_file = authority_file
        self._own_files = own_files
        self._now_s = now_s
        self._looked_s = now_s()
        self._loaded_from = self._sources()
        self._context = self._load()
        self._thread = ThreadPoolExecutor(1, "tls")
        self._looking: Future[None] | None = None

    def context(self) -> ssl.SSLContext:
        is_idle = self._looking is None or self._looking.done()
        if is_idle and abs(self._now_s() - self._looked_s) >= _LOOK_EVERY_S:
            self._looked_s = self._now_s()
            self._looking = self._thread.submit(self._look)
            wait([self._looking], _PATIENCE_S)
        return self._context

    def _look(self) -> None:
        try:
            sources = self._sources()
            if sources != self._loaded_from:
                self._context = self._load()
                self._loaded_from = sources
                _log.info("tls.reloaded")
        except (OSError, ValueError) as error:
            _log.warning("tls.reload_failed", extra={"reason": str(error)})

    def _sources(self) -> tuple[float, list[bytes]]:
        files = [self._authority_file, *(self._own_files or ())]
        return self._now_s() // _RENEW_EVERY_S, [file.read_bytes() for file in files]

    def _load(self) -> ssl.SSLContext:
        authority = CertificateAuthority.load(self._authority_file.read_bytes())
        # OpenSSL takes a key only from a file. This one is in the private data folder.
        with tempfile.TemporaryDirectory(
            dir=self._authority_file.parent, ignore_cleanup_errors=True
        ) as folder:
            issued = Path(folder, "issued.pem")
            issued.write_bytes(authority.issue())
            local = _server_context(issued, issued)
        if self._own_files is None:
            return local
        own = _server_context(*self._own_files)

        def choose(connection: ssl.SSLObject | ssl.SSLSocket, name: str | None, _: object) -> None:
            if name == "localhost":
                connection.context = local

        # The printed connection string says localhost, and must go on working with ca.pem.
        if "localhost" not in names_in(self._own_files[0].read_bytes()):
            own.sni_callback = choose
        return own


def _server_context(certificate: Path, key: Path) -> ssl.SSLContext:
    def refuse_to_prompt() -> str:
        raise ValueError(f"The key in {key} has a passphrase. Give one without.")

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.options |= ssl.OP_NO_RENEGOTIATION  # so that a write never has to wait for a read
    try:
        context.load_cert_chain(certificate, key, password=refuse_to_prompt)
    except ssl.SSLError as error:
        raise ValueError(
            f"{certificate} and {key} are not a PEM certificate and its key "
            f"({error.reason or 'unreadable'})."
        ) from None
    return context
