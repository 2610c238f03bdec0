"""Kombu, as docs/connecting.md says to open it."""

from kombu import Connection

from tests.support.waiting import DEADLINE_S


def test_a_small_job(trunkline):
    options = {"connection_string": trunkline.connection_string, "ca_file": trunkline.ca_file}
    transport = "examples.kombu_transport:Transport"
    with Connection(transport=transport, transport_options=options) as connection:
        jobs = connection.SimpleQueue("jobs")
        for number in range(3):
            jobs.put({"number": number})
        assert jobs.qsize() == 3
        done = []
        for _ in range(3):
            job = jobs.get(timeout=DEADLINE_S)
            done.append(job.payload["number"])
            job.ack()
        assert (done, jobs.qsize()) == ([0, 1, 2], 0)
