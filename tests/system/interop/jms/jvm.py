"""One JVM that plays the scenarios of the Java files here, one after another."""

import os
import re
import subprocess
import threading
from pathlib import Path

from tests.system.interop.programs import CACHE, installed, run

HERE = Path(__file__).parent
STANDARD = re.findall(r"^    void (\w+)\(", (HERE / "Standard.java").read_text(), re.MULTILINE)
_QUICK_START = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
_SCENARIO_S = 120


class Jvm:
    def __init__(self, folder, ca_file=None):
        libraries = installed(CACHE / "jms" / "lib", "jms.sh") / "*"
        classes = folder / "classes"
        javac = ["javac", *(f"-J{flag}" for flag in _QUICK_START), "-proc:none", "-parameters"]
        run(*javac, "-encoding", "UTF-8", "-cp", libraries, "-d", classes, *HERE.rglob("*.java"))
        (classes / "logback.xml").write_text('<configuration><root level="off"/></configuration>')
        self._command = ["java", *_QUICK_START, "-cp", f"{classes}{os.pathsep}{libraries}"]
        if ca_file:
            trust = folder / "trust.p12"
            store = ["-keystore", trust, "-storepass", "changeit"]
            run("keytool", "-importcert", "-noprompt", "-file", ca_file, *store)
            self._command += [
                f"-Djavax.net.ssl.trustStore={trust}",
                "-Djavax.net.ssl.trustStorePassword=changeit",
            ]
        self._process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._process is not None:
            self._process.kill()
            self._process.communicate()
            self._process = None

    def play(self, scenario, name, here, there="-", keeps_order=True, user="-", password="-"):
        if self._process is None:
            pipes = {
                "stdin": subprocess.PIPE,
                "stdout": subprocess.PIPE,
                "stderr": subprocess.STDOUT,
            }
            self._process = subprocess.Popen([*self._command, "Runner"], text=True, **pipes)
        words = [scenario, name, here, there, keeps_order, user, password]
        print(*words, file=self._process.stdin, flush=True)
        watchdog = threading.Timer(_SCENARIO_S, self._process.kill)
        watchdog.start()
        said = []
        for line in self._process.stdout:
            said.append(line)
            if line in ("=passed\n", "=failed\n"):
                break
        else:
            self.__exit__()
        watchdog.cancel()
        assert said[-1:] == ["=passed\n"], "".join(said)
