"""The memory that clients can make the server keep, whatever protocol they speak.

Each connection has an `Account`, in one of three pools. A *stranger* has yet to sign in:

    arriving  --first bytes, and room-->  strangers  --a valid credential-->  signed in

An account and a pool each have a limit. From three quarters of it, new things wait (`Reservation`,
`pace`) or are refused (`take`). At the limit itself a connection is closed: the one that passed its
own limit, or the one that has most in its pool. So whoever fills a pool pays for it.

limits         the numbers
accounts       `Account`, `Reservation` and the pools: counting, and closing at a limit
client_memory  `ClientMemory`, one for each server: who waits for room, and who goes first
admission      letting new connections in
addresses      connections and failed sign-ins for each address; `shared_addresses` over workers
"""
