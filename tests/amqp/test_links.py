import pytest

from tests.amqp.peers import (
    Pair,
    Scripted,
    Sink,
    attach_frame,
    condition,
    disposition_frame,
    encode_control,
    flow_frame,
    names,
    new_server,
    raw_frame,
    transfer_frame,
)
from trunkline.amqp import errors, frames, states
from trunkline.amqp.errors import AmqpError
from trunkline.amqp.message import read_value
from trunkline.amqp.performatives import SEND_SETTLED, SETTLE_SECOND
from trunkline.amqp.states import ACCEPTED, RELEASED
from trunkline.amqp.termini import Coordinator, Source

LAST = 2**32 - 1


def messages(count, size=1):
    return [(b"%d" % n, bytes([n % 256]) * size) for n in range(count)]


def test_an_attach_is_answered_later_and_keeps_credit_given_meanwhile():
    script = Scripted(accept=False)
    assert script.send(attach_frame(0, True), flow_frame(0, 0, 7)) == []
    (link,) = script.handler.links
    assert (link.address, link.sendable) == ("q", 0)
    link.accept()
    assert names(script.output()) == ["attach"]
    assert (script.handler.named("sendable"), link.sendable) == ([(link,)], 7)


def test_the_answer_reaches_the_asker():
    pair = Pair(new_server(accept=False))
    ours, theirs = pair.receiver(rcv_settle_mode=SETTLE_SECOND, properties={"timeout": 5})
    heard = []
    ours.on_attached = lambda: heard.append(ours.attached)
    assert theirs.remote.properties == {"timeout": 5}
    source = Source("q", filter={"session": "a"})
    theirs.accept(
        source=source, properties={"p": 1}, max_message_size=9, offered_capabilities=["c"]
    )
    pair.pump()
    answer = ours.remote
    assert heard == [True]
    assert (answer.source, answer.properties, answer.max_message_size) == (source, {"p": 1}, 9)
    assert (answer.offered_capabilities, answer.rcv_settle_mode) == (["c"], SETTLE_SECOND)


def test_a_refusal_carries_its_reason():
    pair = Pair(new_server(accept=False))
    ours, theirs = pair.sender()
    ours.on_attached = pytest.fail
    theirs.detach(AmqpError(errors.NOT_FOUND, "No such queue.", {"path": "q"}))
    pair.pump()
    [(_, error)] = pair.client.handler.named("end")
    assert (error.description, error.info) == ("No such queue.", {"path": "q"})
    assert (pair.client.link_count, pair.server.link_count) == (0, 0)


@pytest.mark.parametrize(
    ("ending", "reply"),
    [
        (raw_frame(frames.DETACH, [0, True]), ["attach", "detach"]),
        (raw_frame(frames.END, []), ["end"]),
        (raw_frame(frames.CLOSE, []), ["close"]),
    ],
    ids=["detach", "end", "close"],
)
def test_a_link_that_ended_while_it_waited_is_never_answered(ending, reply):
    script = Scripted(accept=False)
    assert names(script.send(attach_frame(0, True), ending)) == reply
    (link,) = script.handler.links
    link.accept()
    link.detach(AmqpError(errors.NOT_FOUND))
    link.send(messages(1))
    assert script.output() == []
    assert script.handler.named("end") == [(link, None)]


def test_links_that_end_together_cannot_be_used_by_each_others_handlers():
    script = Scripted()
    first, second = script.server_sender(), script.server_sender(handle=1)
    first.handler = type("", (), {"on_link_end": lambda *_: second.send(messages(1))})()
    assert names(script.send(raw_frame(frames.END, []))) == ["end"]


def test_one_callback_for_each_link_in_a_read_and_before_a_detach():
    script = Scripted()
    first, second = script.server_receiver(0), script.server_receiver(1)
    script.handler.events.clear()
    script.send(*[transfer_frame(n % 2, n) for n in range(6)], raw_frame(frames.DETACH, [0, True]))
    assert [event[:2] for event in script.handler.events] == [
        ("transfers", first),
        ("transfers", second),
        ("end", first),
    ]
    assert [[t.id for t in batch] for _, batch in script.handler.named("transfers")] == [
        [0, 2, 4],
        [1, 3, 5],
    ]


def test_a_run_of_ids_is_settled_by_one_frame():
    script = Scripted()
    script.server_receiver().settle([LAST - 1, LAST, 0, 1, 2, 9], ACCEPTED)
    ranges = [fields[1:3] for _, fields, _ in script.output()]
    assert ranges == [[LAST - 1, LAST], [0, 2], [9, 9]]


def test_dispositions_are_gathered_by_link_and_outcome():
    script = Scripted()
    first, second = script.server_sender(), script.server_sender(handle=1)
    first.send(messages(3))
    second.send(messages(2))
    script.send(
        disposition_frame(0),
        disposition_frame(1),
        disposition_frame(0, LAST, settled=False, outcome=0x26),
        disposition_frame(0, LAST),
    )
    assert [
        (link, [delivery.id for delivery in deliveries], state, settled)
        for link, deliveries, state, settled in script.handler.named("dispositions")
    ] == [
        (first, [0, 1], ACCEPTED, True),
        (first, [2], RELEASED, False),
        (second, [3, 4], RELEASED, False),
    ]
    assert script.server.unsettled_count == 0


@pytest.mark.parametrize(
    "state",
    [
        ACCEPTED,
        states.Rejected(),
        states.Modified(True, True, {"reason": "x"}),
        states.Transactional(b"txn", ACCEPTED),
        states.Declared(b"txn"),
    ],
)
def test_settling_second(state):
    pair = Pair()
    receiver, sender = pair.receiver(rcv_settle_mode=SETTLE_SECOND)
    confirmed = []
    receiver.on_confirmed = lambda *answer: confirmed.append(answer)
    receiver.grant(2)
    pair.pump()
    sender.send(messages(2))
    receiver.propose([0, 1], state)
    pair.server.take_output(0)
    pair.pump()
    [(_, deliveries, proposed, settled)] = pair.server.handler.named("dispositions")
    assert (proposed, settled, confirmed) == (state, False, [])
    sender.settle(deliveries, proposed)
    pair.pump()
    assert confirmed == [([0, 1], state)]


def test_a_settled_link_tracks_nothing():
    pair = Pair()
    sender, _ = pair.sender(snd_settle_mode=SEND_SETTLED)
    sender.send(messages(1), message_format=0x80013700)
    pair.pump()
    [(_, [transfer])] = pair.server.handler.named("transfers")
    assert (transfer.settled, transfer.format, sender.unsettled_count) == (True, 0x80013700, 0)


def test_a_discharge_follows_the_work_that_it_covers():
    pair = Pair()
    control, coordinator = pair.sender("control", Coordinator(["amqp:local-transactions"]))
    sender, receiver = pair.sender()
    assert coordinator.remote.target == Coordinator(["amqp:local-transactions"])
    requests = [states.Declare(), states.Discharge(b"txn", fail=True)]
    control.send([(b"1", encode_control(requests[0]))])
    sender.send(messages(1), state=states.Transactional(b"txn"))
    control.send([(b"2", encode_control(requests[1]))])
    pair.pump()
    links, batches = zip(*pair.server.handler.named("transfers"), strict=True)
    assert links == (coordinator, receiver, coordinator)
    assert batches[1][0].state == states.Transactional(b"txn")
    assert [states.read_control(read_value(b[0].payload)) for b in batches[::2]] == requests


def test_credit_counts_messages_in_flight():
    script = Scripted()
    sender = script.server_sender(credit=5)
    sender.send(messages(3))
    script.send(flow_frame(0, 1, 5))
    assert sender.sendable == 3
    script.send(flow_frame(0, 1, 0))
    assert sender.sendable == 0
    with pytest.raises(RuntimeError):
        sender.send(messages(1))
    script.send(flow_frame(0, 3, LAST, window=LAST))
    assert sender.sendable == LAST


def test_counts_wrap():
    script = Scripted(first_id=LAST)
    script.send(attach_frame(0, False, initial_count=LAST), transfer_frame(0, LAST))
    script.handler.links[0].grant(4)
    [(_, fields, _)] = script.output()
    assert (fields[0], fields[5], fields[6]) == (0, 0, 4)

    sender = script.server_sender(handle=1, credit=0)
    for count, credit in (0, 2**31 - 1), (2**31 - 1, 2**31 - 1):
        script.send(flow_frame(1, count, credit, drain=True))
        sender.drained()
    script.send(flow_frame(1, LAST - 1, 10))
    sender.send(messages(4))
    script.send(flow_frame(1, LAST, 10))
    assert (sender.delivery_count, sender.sendable) == (2, 7)


def test_drain():
    pair = Pair()
    receiver, sender = pair.receiver()
    seen = []
    receiver.on_drained = lambda: seen.append(pair.client.handler.payloads())
    receiver.grant(5, drain=True, echo=True)
    pair.pump()
    assert sender.drain
    sender.send(messages(2))
    sender.drained()
    pair.pump()
    assert seen == [[b"\0", b"\1"]]
    assert (receiver.credit, receiver.delivery_count, sender.drain) == (0, 5, False)


def test_echo():
    script = Scripted()
    script.server_sender(credit=3)
    [(_, fields, _)] = script.send(flow_frame(0, 0, 4, echo=True))
    assert fields[4:7] == [0, 0, 4]


def test_the_session_window_holds_back_frames_and_the_drain_behind_them():
    script = Scripted(frame_max=512)
    sender = script.server_sender(window=2)
    script.send(flow_frame(0, 0, 10, window=2, drain=True))
    sender.send([(b"a", bytes(1200)), (b"b", b"x")])
    sender.drained()
    first = script.output()
    assert names(first) == ["transfer"] * 2
    script.handler.events.clear()
    rest = script.send(flow_frame(seen=2, window=3))
    assert names(rest) == ["transfer", "transfer", "flow"]
    assert b"".join(payload for _, _, payload in first + rest) == bytes(1200) + b"x"
    assert [fields[5] for _, fields, _ in first + rest[:2]] == [True, True, False, False]
    assert rest[2][1][5:9] == [10, 0, None, True]
    assert script.handler.named("sendable") == [(sender,)]


def test_queued_messages_of_an_ended_link_leave_no_gap_in_the_ids():
    script = Scripted()
    first, second = script.server_sender(window=1), script.server_sender(handle=1, window=1)
    first.send(messages(3))
    first.detach()
    second.send(messages(1))
    sent = script.output() + script.send(flow_frame(seen=1))
    assert [fields[:2] for name, fields, _ in sent if name == "transfer"] == [[0, 0], [1, 1]]


def test_nothing_is_sendable_while_the_transport_is_paused():
    script = Scripted()
    sender = script.server_sender()
    script.handler.events.clear()
    script.server.pause_writing(0)
    assert sender.sendable == 0
    assert script.output() == script.handler.events == []
    script.server.resume_writing()
    script.output()
    assert (script.handler.named("sendable"), sender.sendable) == ([(sender,)], 1000)


def test_busy_senders_take_turns():
    class Flood:
        def on_sendable(self, link):
            while link.sendable:
                link.send(messages(1, 600))

    script = Scripted(output_bytes_high=1000)
    for link in [script.server_sender(handle=handle) for handle in range(3)]:
        link.handler = Flood()
        link.handler.on_sendable(link)
    writes = [script.output() for _ in range(9)]
    assert {len(write) for write in writes} == {2}
    assert [write[0][1][0] for write in writes[1:]] == [0, 1, 2, 0, 1, 2, 0, 1]


def test_unsettled_limit():
    script = Scripted(unsettled_max=3)
    sender = script.server_sender()
    sender.send(messages(3))
    assert sender.attached
    sender.send(messages(1))
    assert condition(script.output(), "detach") == errors.RESOURCE_LIMIT_EXCEEDED
    assert script.server.unsettled_count == 0


def test_credit_overdraft_limit():
    script = Scripted(credit=2, credit_overdraft_max=1)
    script.server_receiver()
    reply = script.send(*[transfer_frame(0, n) for n in range(9)])
    assert condition(reply, "detach") == errors.TRANSFER_LIMIT_EXCEEDED
    assert len(script.handler.payloads()) == 3


@pytest.mark.parametrize("frame_bytes_max", [512, 65536])
def test_message_size_limit(frame_bytes_max):
    pair = Pair(new_server(message_bytes_max=2000, frame_bytes_max=frame_bytes_max))
    (sender, _), (other, _) = pair.sender(), pair.sender("other")
    assert sender.remote.max_message_size == 2000
    sender.send([(b"1", bytes(2000)), (b"2", bytes(2001)), (b"3", bytes(9000))])
    other.send([(b"4", b"fine")])
    pair.pump()
    assert pair.server.handler.payloads() == [bytes(2000), b"fine"]
    assert pair.client.handler.end_conditions() == [errors.MESSAGE_SIZE_EXCEEDED]
    assert pair.server.partial_bytes == 0


def test_partial_bytes_limit():
    script = Scripted(partial_bytes_max=100)
    script.server_receiver(0)
    script.server_receiver(1)
    parts = transfer_frame(0, 0, bytes(60), more=True), transfer_frame(1, 1, bytes(40), more=True)
    assert script.send(*parts) == []
    reply = script.send(transfer_frame(1, None, b"x", more=True), transfer_frame(0, None))
    assert condition(reply, "detach") == errors.RESOURCE_LIMIT_EXCEEDED
    assert script.handler.payloads() == [bytes(60) + b"x"]


def test_an_aborted_delivery_is_dropped_and_its_credit_returned():
    script = Scripted(credit=2)
    receiver = script.server_receiver()
    script.send(
        transfer_frame(0, 0, more=True),
        transfer_frame(0, 0, aborted=True),
        transfer_frame(0, 1, b"y"),
    )
    assert (script.handler.payloads(), receiver.credit) == ([b"y"], 1)


def streaming_pair():
    pair = Pair(new_server(frame_bytes_max=512))
    sender, receiver = pair.sender()
    sinks = []
    receiver.stream_above(1000, lambda transfer: sinks.append(Sink(transfer)) or sinks[-1])
    return pair, sender, sinks


def test_a_large_message_is_streamed_and_never_buffered():
    pair, sender, sinks = streaming_pair()
    sender.send([(b"small", bytes(1000))])
    sender.begin_stream(b"large")
    assert (sender.sendable, sender.writable) == (0, True)
    chunks = [bytes([n]) * 700 for n in range(20)]
    for chunk in chunks:
        sender.write_stream(chunk)
        pair.pump()
        assert pair.server.partial_bytes <= 1000
    sender.write_stream(b"", last=True)
    pair.pump()
    (sink,) = sinks
    assert pair.server.handler.payloads() == [bytes(1000)]
    assert (b"".join(sink.chunks), sink.ends) == (b"".join(chunks), ["finished"])
    assert (sink.transfer.tag, sink.transfer.id, sender.unsettled_count) == (b"large", 1, 2)


@pytest.mark.parametrize("ending", ["abort", "detach", "oversize", "lost"])
def test_a_stream_that_does_not_finish_is_aborted_once(ending):
    pair, sender, sinks = streaming_pair()
    sender.begin_stream(b"large")
    sender.write_stream(bytes(2000))
    pair.pump()
    {
        "abort": lambda: pair.server.receive(transfer_frame(sender.handle, 0, aborted=True), 0),
        "detach": sender.detach,
        "oversize": lambda: sender.write_stream(bytes(1024 * 1024), last=True),
        "lost": pair.server.transport_lost,
    }[ending]()
    pair.pump()
    pair.server.close()
    assert [sink.ends for sink in sinks] == [["aborted"]]
