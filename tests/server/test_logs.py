import json
import logging
import os
import subprocess
import sys
import threading
import time

from tests.support.waiting import DEADLINE_S
from trunkline.server import logs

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


BLOCKED = """
import logging, sys
from trunkline.server import logs
logs._EXIT_PATIENCE_S = 0.1
logs.configure_logs("json")
for _ in range(300):
    logging.getLogger("trunkline.x").info("line", extra={"text": "x " * 2000})
sys.stderr.flush()  # as multiprocessing does to start a worker, and Python at its exit
"""


def test_a_log_that_nobody_reads_holds_up_neither_a_new_worker_nor_the_exit():
    env = os.environ | {"PYTHONUNBUFFERED": ""}
    with subprocess.Popen([sys.executable, "-c", BLOCKED], stderr=subprocess.PIPE, env=env) as run:
        try:
            assert run.wait(DEADLINE_S) == 0
        finally:
            run.kill()


class SlowStream:
    def __init__(self, write):
        self.write = write

    def flush(self):
        pass


def test_a_slow_log_is_not_waited_for_line_after_line(monkeypatch):
    written = []
    slow = SlowStream(lambda line: (time.sleep(0.02), written.append(line)))
    monkeypatch.setattr(sys, "stderr", slow)
    handler = logs._Handler()
    for _ in range(40):
        handler.handle(logging.makeLogRecord({"msg": "line"}))
    assert len(written) < 30
    handler.flush()
    assert len(written) == 40


def test_long_lines_wait_only_up_to_a_size(monkeypatch):
    may_write, written = threading.Event(), []
    blocked = SlowStream(lambda line: (may_write.wait(), written.append(line)))
    monkeypatch.setattr(sys, "stderr", blocked)
    handler = logs._Handler()
    for _ in range(40):
        handler.handle(logging.makeLogRecord({"msg": "x" * (1 << 20)}))
    may_write.set()
    handler.flush()
    assert len(written) < 10
    handler.handle(logging.makeLogRecord({"msg": "last"}))
    handler.flush()
    assert written[-2:] == ["log.dropped\n", "last\n"]
