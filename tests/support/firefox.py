"""The distribution's Firefox, which Playwright cannot drive, through its Marionette protocol."""

import json
import shutil
import socket
import subprocess
from contextlib import contextmanager

from tests.support.waiting import DEADLINE_S, wait_until

_ELEMENT = "element-6066-11e4-a52e-4f735466cecf"  # WebDriver's name for a reference
# With no names to look up, it talks to the test's server and to nobody else.
_PREFERENCES = {"marionette.port": 0, "network.dns.disabled": True}


class Firefox:
    """Finds elements by XPath, and waits for them."""

    def __init__(self, stream):
        self._stream = stream
        self._read()  # its greeting
        self._call("NewSession", timeouts={"implicit": DEADLINE_S * 1000})

    def open(self, url):
        self._call("Navigate", url=url)

    def find(self, path):
        return self._call("FindElement", using="xpath", value=path)["value"][_ELEMENT]

    def click(self, path):
        self._call("ElementClick", id=self.find(path))

    def type(self, path, text):
        self._call("ElementSendKeys", id=self.find(path), text=text)

    def _call(self, command, **arguments):
        request = json.dumps([0, 0, f"WebDriver:{command}", arguments]).encode()
        self._stream.write(b"%d:%b" % (len(request), request))
        self._stream.flush()
        _, _, error, result = self._read()
        assert error is None, error["message"]
        return result

    def _read(self):
        size = b""
        while (byte := self._stream.read(1)) not in (b":", b""):
            size += byte
        return json.loads(self._stream.read(int(size)))


@contextmanager
def firefox(profile):
    program = shutil.which("firefox-esr")
    assert program, "Firefox is not installed. Run .ci/install/firefox.sh."
    lines = (f'user_pref("{name}", {json.dumps(value)});\n' for name, value in _PREFERENCES.items())
    (profile / "user.js").write_text("".join(lines))
    port_file = profile / "MarionetteActivePort"
    with subprocess.Popen([program, "--headless", "--marionette", "--profile", profile]) as process:
        try:
            port = wait_until(lambda: port_file.exists() and port_file.read_text())
            with (
                socket.create_connection(("127.0.0.1", int(port)), 2 * DEADLINE_S) as connection,
                connection.makefile("rwb") as stream,
            ):
                yield Firefox(stream)
        finally:
            process.terminate()
