from tests.support.waiting import eventually
from trunkline.gateway.refusal_log import LINES_FOR_EACH_ADDRESS_MAX, LINES_MAX, RefusalLog


async def test_a_flood_is_counted_and_hides_no_other_address(caplog):
    log = RefusalLog(period_s=0.01)
    for n in range(1000):
        log.note("refused", "flood", None, f"reason {n // 2}")
    log.note("refused", "other", None, "reason")
    assert [each.peer for each in caplog.records] == ["flood"] * LINES_FOR_EACH_ADDRESS_MAX + [
        "other"
    ]
    for n in range(1000):
        log.note("refused", f"address {n}", None, "reason")
    assert len(caplog.records) == LINES_MAX

    await eventually(lambda: len(caplog.records) > LINES_MAX)
    assert caplog.records[-1].count == 2001 - LINES_MAX
    log.note("refused", "flood", None, "reason 0")
    assert caplog.records[-1].peer == "flood"
