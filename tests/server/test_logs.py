import json
import subprocess
import sys

PROGRAM = r"""
import logging, sys
from trunkline.server.logs import configure_logs
configure_logs(sys.argv[1])
log = logging.getLogger("trunkline.x")
log.info("link.opened", extra={"entity": "a\n\x1b[2J forged=1", "count": 2})
log.debug("too.small")
logging.getLogger("library").info("chatter")
log.warning("task.failed", extra={"url": "postgresql://me:s3cret@db/x"})
try:
    local = "s3cret"
    raise ValueError(f"SharedAccessKey={local};x sr=a&sig={local}&se=1 Bearer {local}")
except ValueError:
    log.exception("request.failed")
"""


def log_of(log_format):
    run = [sys.executable, "-c", PROGRAM, log_format]
    text = subprocess.run(run, capture_output=True, text=True, check=True).stderr
    assert "s3cret" not in text
    assert "\x1b" not in text
    return text.splitlines()


def test_json_has_one_event_a_line():
    opened, failed, crashed = map(json.loads, log_of("json"))
    assert (opened["event"], opened["level"], opened["count"]) == ("link.opened", "info", 2)
    assert opened["entity"] == "a\n\x1b[2J forged=1"
    assert failed["url"] == "postgresql://me:***@db/x"
    assert "ValueError" in crashed["exception"]


def test_text_quotes_what_users_wrote():
    opened, failed, crashed, *traceback = log_of("text")
    assert opened.endswith(r'link.opened entity="a\n\u001b[2J forged=1" count=2')
    assert "task.failed" in failed
    assert crashed.endswith("request.failed")
    assert all(line.startswith("    ") for line in traceback)


FLOOD = """
import logging
from trunkline.server.logs import configure_logs
configure_logs("json")
log = logging.getLogger("trunkline.x")
for number in range(12_000):
    log.info("line", extra={"number": number})
print("went on", flush=True)
input()
log.info("last")
"""


def test_a_log_that_nobody_reads_stops_nothing_and_counts_what_it_dropped():
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", FLOOD], text=True, **pipes) as program:
        assert program.stdout.readline() == "went on\n"
        lines = [program.stderr.readline() for _ in range(5000)]
        print(file=program.stdin, flush=True)
        *kept, notice, last = map(json.loads, lines + program.stderr.readlines())
    assert (notice["event"], last["event"]) == ("log.dropped", "last")
    assert [each["number"] for each in kept] == list(range(12_000 - notice["lines"]))
