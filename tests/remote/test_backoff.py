from trunkline.remote import backoff


def test_back_off_doubles_up_to_its_cap():
    pauses = backoff.Backoff()
    drawn = [pauses.next_s() for _ in range(50)]
    assert drawn[0] <= backoff.FIRST_S
    assert all(backoff.LONGEST_S / 2 <= pause <= backoff.LONGEST_S for pause in drawn[10:])
