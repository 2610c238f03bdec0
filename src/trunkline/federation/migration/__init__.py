"""`trunkline migrate`: moves all that one namespace holds into a Trunkline namespace.

The source is asked only what Azure answers. All that a run must remember is kept at the target, so
any run can go on from any other.

    plan        the entities and keys that the target lacks
    migration   the run: rounds over all entities, until the source is quiet. Start here
    entity      one entity's turn in a round; `sessions` has those with sessions
    carrier     what can be locked: lock, store, complete
    scheduled   what cannot: hold, cancel, release
    parcels     a message, with what its source knew of it
    target      the requests to the target
    run         what all of them share: patience, pace, the source's clock, what has been moved
"""
