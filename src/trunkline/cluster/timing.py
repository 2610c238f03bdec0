"""The times on which a cluster's safety rests, in one place because they depend on each other.

When an owner freezes or is cut off at time 0, its last renewal began at -RENEWAL_S or later. So:

    by SILENCE_S                 other nodes have given it up, and detached its sessions' links
    by LEASE_S - LEASE_MARGIN_S  it has stopped granting and answering, by its own clock
    from LEASE_S - RENEWAL_S     another node may claim its stores, by the database's clock

These are real time. The clock that is passed to brokers, which tests move, plays no part.
"""

from trunkline.platforms import uptime_s

LEASE_S = 5.0
LEASE_MARGIN_S = 1.0
RENEWAL_S = 0.5
PING_S = 0.25
SILENCE_S = 3.0
LATE_S = 1.5  # a lease that has not been renewed for this long is renewed by `stall_renewal`
STALL_S_MAX = 30.0  # but not for an event loop that has stood still for longer
HANDOVER_WAIT_S = 3.0  # commands wait this long for a store that is being handed over
HEARTBEAT_S = 0.25  # that a worker shows its parent, until it has stood still for STALL_S_MAX
FROZEN_S = LEASE_S  # without one, it is killed, since nothing else would end its file locks

now_s = uptime_s
