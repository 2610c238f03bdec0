import asyncio
import ssl
import subprocess
import time

import pytest

from tests.gateway.doorway import doorway
from trunkline.gateway.certificates import CertificateAuthority
from trunkline.gateway.host_names import certificate_name
from trunkline.gateway.tls_identity import TlsIdentity
from trunkline.server.certificates import ensure_authority, save_authority
from trunkline.server.folder import AUTHORITY_FILE

NODE = "fetch(process.argv[2]).then(r => r.text()).then(console.log)"
JAVA = """
import java.io.*; import java.net.*; import java.security.*; import javax.net.ssl.*;
class Get { public static void main(String[] args) throws Exception {
  var store = KeyStore.getInstance("PKCS12"); store.load(null, null);
  store.setCertificateEntry("ca", java.security.cert.CertificateFactory.getInstance("X.509")
    .generateCertificate(new FileInputStream(System.getenv("CA"))));
  var trust = TrustManagerFactory.getInstance("PKIX"); trust.init(store);
  var tls = SSLContext.getInstance("TLS"); tls.init(null, trust.getTrustManagers(), null);
  SSLContext.setDefault(tls);
  URI.create(args[0]).toURL().openConnection(Proxy.NO_PROXY).getInputStream()
    .transferTo(System.out);
}}
"""
GO = """
package main
import ("io"; "net/http"; "os")
func main() {
  response, err := http.Get(os.Args[1])
  if err != nil { panic(err) }
  io.Copy(os.Stdout, response.Body)
}
"""


async def shown_certificate(port, name, ca_pem):
    trust = ssl.create_default_context(cadata=ca_pem.decode())
    trust.verify_flags |= ssl.VERIFY_X509_STRICT
    _, writer = await asyncio.open_connection("127.0.0.1", port, ssl=trust, server_hostname=name)
    certificate = writer.get_extra_info("peercert")
    writer.close()
    return certificate["serialNumber"]


class Time:
    def __init__(self):
        self.now_s = time.time()

    def __call__(self):
        return self.now_s


async def test_strict_python_accepts_each_name_and_no_other(tmp_path):
    async with doorway(tmp_path) as door:
        ca = (tmp_path / "ca.pem").read_bytes()
        for name in ("localhost", "127.0.0.1", "::1", "bus.example.com"):
            assert await shown_certificate(door.port, name, ca)
        with pytest.raises(ssl.SSLCertVerificationError, match="mismatch"):
            await shown_certificate(door.port, "other.example.com", ca)


@pytest.mark.parametrize("name", ["bank.example.org", "192.0.2.7"])
async def test_a_stolen_authority_cannot_vouch_for_another_name(tmp_path, name):
    ensure_authority(tmp_path, [])
    authority = CertificateAuthority.load((tmp_path / AUTHORITY_FILE).read_bytes())
    forged = tmp_path / "forged.pem"
    forged.write_bytes(authority.issue([name]))
    identity = TlsIdentity(tmp_path / AUTHORITY_FILE, (forged, forged))
    async with doorway(tmp_path, identity=identity) as door:
        with pytest.raises(ssl.SSLCertVerificationError, match="permitted subtree"):
            await shown_certificate(door.port, name, authority.public_pem)


@pytest.mark.servers
@pytest.mark.parametrize(
    ("command", "file", "source"),
    [(["node"], "get.js", NODE), (["java"], "Get.java", JAVA), (["go", "run"], "get.go", GO)],
    ids=["node", "java", "go"],
)
async def test_other_runtimes_accept_the_authority(tmp_path, monkeypatch, command, file, source):
    (tmp_path / file).write_text(source)
    for variable in ("CA", "NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"):
        monkeypatch.setenv(variable, str(tmp_path / "ca.pem"))
    async with doorway(tmp_path) as door:
        for host in ("localhost", "127.0.0.1"):
            run = [*command, file, f"https://{host}:{door.port}/x"]
            done = await asyncio.to_thread(
                subprocess.run, run, cwd=tmp_path, capture_output=True, text=True
            )
            assert done.stdout.strip() == "https", done.stderr


async def test_the_certificate_is_renewed_long_before_it_ends(tmp_path):
    ensure_authority(tmp_path, [])
    ca, now = (tmp_path / "ca.pem").read_bytes(), Time()
    async with doorway(
        tmp_path, identity=TlsIdentity(tmp_path / AUTHORITY_FILE, None, now)
    ) as door:
        first = await shown_certificate(door.port, "localhost", ca)
        assert await shown_certificate(door.port, "localhost", ca) == first
        now.now_s += 31 * 24 * 3600
        assert await shown_certificate(door.port, "localhost", ca) != first

        reissued = CertificateAuthority.create(["new.example.com"])
        save_authority(tmp_path, reissued)
        now.now_s += 2
        assert await shown_certificate(door.port, "new.example.com", reissued.public_pem)


async def test_an_own_certificate_reloads_and_survives_a_half_done_renewal(tmp_path):
    def issue():
        key, begin, rest = public.issue(["own.example.com"]).partition(b"-----BEGIN CERTIFICATE")
        return begin + rest, key

    async def shown():
        now.now_s += 2
        return await shown_certificate(door.port, "own.example.com", public.public_pem)

    ensure_authority(tmp_path, [])
    public, now = CertificateAuthority.create(["own.example.com"]), Time()
    files = tmp_path / "cert.pem", tmp_path / "key.pem"
    for file, content in zip(files, issue(), strict=True):
        file.write_bytes(content)
    identity = TlsIdentity(tmp_path / AUTHORITY_FILE, files, now)
    async with doorway(tmp_path, identity=identity) as door:
        first = await shown()
        assert await shown_certificate(door.port, "localhost", (tmp_path / "ca.pem").read_bytes())
        certificate, key = issue()
        files[0].write_bytes(certificate)
        assert await shown() == first
        files[1].unlink()
        assert await shown() == first
        files[1].write_bytes(key)
        assert await shown() != first


def test_names_are_checked_and_spelt_one_way():
    assert certificate_name("Bus.Example.COM.") == "bus.example.com"
    assert certificate_name("[2001:DB8:0::1]") == "2001:db8::1"
    for wrong in ("", "*.example.com", "bus:5671", "sb://bus", "a..b", ".com", "bus\n", "é.com"):
        with pytest.raises(ValueError, match="not a host name"):
            certificate_name(wrong)
